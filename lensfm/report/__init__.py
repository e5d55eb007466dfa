"""Every model's scores in; the summary, its intervals, the curves and the HTML page out."""

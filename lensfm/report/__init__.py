"""Every model's scores in, the summary, the curves and the HTML page out."""

"""Every model's scores as the files in metrics/, as tables, and as the HTML page."""

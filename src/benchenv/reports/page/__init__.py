"""`report.html`, with its template and scripts."""

"""A run as a page, a PDF and tables, drawn from the store alone. Loads no torch.

A kind of run turns its records into the blocks of a document; `html`, `pdf` and `csv` write them out.
"""

PAGE, PDF = "report.html", "report.pdf"

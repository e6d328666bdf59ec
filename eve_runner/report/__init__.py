"""A run as a page, a PDF and tables, drawn from the store alone. Loads no torch.

`study` and `experiment` turn records into the blocks of a `document`; `page`, `pdf` and `sheets` write them out.
"""

PAGE, PDF = "report.html", "report.pdf"

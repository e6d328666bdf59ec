"""Numbers the codecs that a frame can name. They stand apart so that reading raw frames does not load zstd."""

RAW = 0
ZSTD = 1
WIDTHS = (2, 4, 8)  # A codec of byte planes is numbered by the width of its elements.

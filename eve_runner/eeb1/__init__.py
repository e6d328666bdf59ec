"""Reads and writes EEB1, the one file that holds a quantized candidate."""

"""Holds the everyday calls: add, checkout, show, diff and sign."""

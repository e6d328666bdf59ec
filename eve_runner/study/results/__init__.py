"""Presents a finished study: its summary, its comparison with another, and its report."""

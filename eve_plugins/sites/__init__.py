"""Where things are in each supported architecture."""

"""Keeps refs, which are created once and never moved, and spells their names."""

"""Looks after a store: gc, repair, tags, du and sharing."""

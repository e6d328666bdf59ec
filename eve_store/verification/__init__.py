"""Checks a store's files, its graph of objects, and its signatures."""

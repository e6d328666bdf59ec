"""Reads objects from a store or a pack file, and walks the graph that they form."""

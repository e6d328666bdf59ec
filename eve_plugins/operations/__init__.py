"""Intervention operations: their contract, and the built-in ones."""

"""Metrics of patching and sweeps: their contract, and the built-in ones."""

"""Writes a study's candidates as models that other programs load."""

"""Writes an experiment as plain files."""

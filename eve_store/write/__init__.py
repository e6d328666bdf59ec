"""Writes objects and refs in transactions."""

"""Keeps objects in pack files, and finds them again through indexes."""

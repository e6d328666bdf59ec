"""Defines what an experiment stores, and reads it back."""

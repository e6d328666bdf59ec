"""Defines what a study stores, and reads it back."""

"""Reads a study's spec, and refuses all that can be refused without a model."""

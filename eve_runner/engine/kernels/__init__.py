"""Computes a model's linear layers, attention and head faster than transformers' own modules do."""

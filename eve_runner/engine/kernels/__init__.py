"""Computes a model's products, attention and head faster than the stock modules do."""

"""Joins reading and writing into a store, with its journals."""

"""Reads specs strictly, and defines the tables that every kind of spec shares."""

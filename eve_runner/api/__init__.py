"""Gives one typed Python call for each command."""

"""Runs a resolved experiment, and saves its result."""

"""Derives an experiment's claims again from its stored evidence."""

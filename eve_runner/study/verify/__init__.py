"""Derives a study's claims again from its stored evidence."""

"""Handing a run on: attestations, the leak scan, the public ZIP and the private archive. Loads no torch."""

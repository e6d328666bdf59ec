"""Derives and presents an experiment's figures: inspection, comparison and report."""

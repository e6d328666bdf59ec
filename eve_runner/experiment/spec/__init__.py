"""The tables of an experiment's spec, and the checks that need no model."""

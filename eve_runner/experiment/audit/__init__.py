"""A stranger's audit of a finished experiment: its outputs and its patched cells, measured again."""

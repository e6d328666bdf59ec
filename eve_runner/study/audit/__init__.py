"""A stranger's audit of a finished study: its scores, its sampled text and its fits, measured again."""

"""What a study's steps compute. Each operation takes a Job and its parameters, and returns a record."""

"""This distribution has one example of each thing that a plugin can add to Eve."""

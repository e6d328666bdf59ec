"""Turns an experiment's spec into its protocol and its graph of steps."""

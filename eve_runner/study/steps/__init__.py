"""Turns a study's spec into its protocol and its graph of steps."""

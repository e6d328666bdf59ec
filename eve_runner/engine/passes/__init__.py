"""Runs prompts through a model with hooks: prefill, decoding, sampling and the reference forward pass."""

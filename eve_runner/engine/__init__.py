"""Runs a transformers model: the loop over its blocks, tuned kernels and heads."""

"""Describes the machine: the numeric environment, and where a model's weights are placed."""

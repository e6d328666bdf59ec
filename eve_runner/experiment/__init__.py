"""Activation experiments: captures, interventions, sweeps, patching and the logit lens."""

"""What the steps of an experiment compute. Only these modules load torch."""

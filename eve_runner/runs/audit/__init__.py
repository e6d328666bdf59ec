"""What the audit of any run is made of: the reader's tolerances and sample, a scratch store, and the findings."""

"""A quantizer, a repair and a hook site, as a distribution of their own."""

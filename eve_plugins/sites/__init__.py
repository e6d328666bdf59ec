"""Says where each supported architecture keeps its blocks, linear modules and hook sites."""

"""Makes a whole kind of run from a graph of steps over files, for work that needs no model."""

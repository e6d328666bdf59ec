"""The built-in quantizer families."""

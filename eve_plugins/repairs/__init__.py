"""The built-in repair families."""

"""Takes a study through its stages, each under its journal."""

"""Finds and pins what a run reads: models, tokenizers and corpora. Loads no torch."""

"""Finding and pinning what a run reads: models, tokenizers and corpora. Loads no torch."""

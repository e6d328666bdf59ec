"""Moves refs between stores, as packs or through remotes, and guards what is published."""

"""Pushes to and pulls from folders, S3 buckets and web servers. See docs/remotes.md."""

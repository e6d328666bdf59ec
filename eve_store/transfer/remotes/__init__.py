"""`push` and `pull`, and the places that they reach: folders, S3 buckets and web servers. See docs/remotes.md."""

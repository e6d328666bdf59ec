"""Writes and reads plain files safely: durable writes, their owners and modes, and checksums."""

"""Bounds on what a store accepts. They sit far above real use, and are checked before memory is allocated."""

BLOB_BYTES = 4 << 20
RECORD_BYTES = 32 << 20
RECORD_NESTING = 64
CONTENT_BYTES = 1 << 40
TENSOR_AXES = 32
PACK_OBJECTS = 10_000_000
TREE_ENTRIES = 10_000_000
TREE_NESTING = 200
REF_NAME_BYTES = 1024
SEALED_FILE_BYTES = 64 << 10
REMOTE_PACK_BYTES = 64 << 20
PUSH_BYTES = 256 << 20

"""Defines what is stored: links, records, directories, and where content is cut into blobs."""

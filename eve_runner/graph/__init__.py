"""Named, pure steps, and their memoized execution."""

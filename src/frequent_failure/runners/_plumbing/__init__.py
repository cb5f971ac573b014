"""What the built-in adapters share. It needs nothing of the core, so an outsider could write it."""

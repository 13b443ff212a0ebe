"""`merge-mono`."""

"""Commands that inspect and undo releases."""

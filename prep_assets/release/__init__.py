"""Turns built parts into releases, and looks after those releases."""

"""`demo`, `dev` and `backfill`."""

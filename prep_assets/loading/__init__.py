"""Reading releases for training. Imports neither Dagster, pandas, torch nor the build side."""

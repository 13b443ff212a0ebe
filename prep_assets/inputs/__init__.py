"""Readers for the files that users supply, which accept them as people really save them."""

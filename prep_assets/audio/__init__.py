"""Decoding and signal processing, shared by the kinds that start from sound.

`decibels`, `warp` and `names` need only NumPy. The rest needs the `audio` extra, and gives its install hint on import.
"""

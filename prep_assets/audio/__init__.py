"""Decoding and signal processing, shared by the kinds that start from sound.

A module that needs the `audio` extra gives its install hint on import. `names`, `chunking` and `source` need no extra.
"""

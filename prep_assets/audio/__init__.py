"""Decoding and signal processing, shared by the kinds that start from sound.

`decode`, `spectrum` and `mel` need the `audio` extra, and give its install hint on import. The rest needs only NumPy.
"""

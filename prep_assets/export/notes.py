"""Moved to `registry`."""

from prep_assets.export.registry import ExportNote, origin_of

__all__ = ["ExportNote", "origin_of"]

"""Divides a bundle's records among its parts, so that an edit of a manifest reaches only the parts that it is about.

`index` reads what has changed: `parsing` turns lines into records, `routing` finds their parts, and `record_files`
writes each part a file of its own records.
"""

from prep_assets.engine.manifest.index import LineCounts, ManifestIndex, index_manifest, manifest_key, stored_index
from prep_assets.engine.manifest.record_files import PartRecords, load_records

__all__ = [
    "LineCounts",
    "ManifestIndex",
    "PartRecords",
    "index_manifest",
    "load_records",
    "manifest_key",
    "stored_index",
]

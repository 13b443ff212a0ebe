"""What filters and leakage checks see of a manifest record, whatever types its fields were saved with."""

import math
from typing import Any

from prep_assets.inputs.json import as_uid, printable


def record_columns(record: dict[str, Any]) -> dict[str, Any]:
    """For `Segment.columns`."""
    lang, tags, quality = record.get("lang"), record.get("tags"), record.get("audio_quality")
    tags = [tags] if isinstance(tags, str) else tags
    return {
        "lang": printable(lang) if isinstance(lang, str) else None,
        "tags": [printable(str(tag)) for tag in tags if tag is not None] if isinstance(tags, list) else None,
        "quality": _score(quality.get("score") if isinstance(quality, dict) else quality),
        "original_id": as_uid(record.get("original_id")),
        "parent_id": as_uid(record.get("parent_id")),
    }


def _score(value: Any) -> float | None:
    if value is None or isinstance(value, bool):
        return None
    try:
        return number if math.isfinite(number := float(value)) else None
    except (TypeError, ValueError, OverflowError):
        return None

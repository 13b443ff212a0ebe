"""Where rows lie in their recordings, so that curation can tell two stretches of one recording apart."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from prep_assets.config.fields import IS_STRETCH, times_of
from prep_assets.kinds.resolving import stem_of
from prep_assets.store.exclusions import STRETCH_MARK
from prep_assets.store.hashing import hash64
from prep_assets.store.tables import to_numpy

STRETCHES = pa.schema(
    {
        "recording": pa.uint64(),  # Null in a row that is no stretch.
        "start_s": pa.float64(),
        "end_s": pa.float64(),
        "is_own_uid": pa.bool_(),  # As in `tts`. Otherwise its uid, content and near copies are the whole recording's.
    }
)
_STRETCH_UID = rf"(?s)^(?P<file>.*){STRETCH_MARK}(?P<start>\d+\.?\d*),(?P<end>\d+\.?\d*|)$"


def find_stretches(rows: pa.Table, *, by_uid: bool) -> pa.Table | None:
    """Return the `STRETCHES` columns of some rows, or None if no row is a stretch.

    A row is one if its kind says so or, with `by_uid`, if its uid is like `talk.wav#t=8,10`.
    """
    if IS_STRETCH in rows.column_names and pc.any(rows[IS_STRETCH]).as_py():
        recordings = pc.if_else(rows[IS_STRETCH], rows["content"], None)
        return pa.table([recordings, *times_of(rows), pa.repeat(False, len(rows))], schema=STRETCHES)
    if not (by_uid and pc.any(pc.match_substring(rows["uid"], STRETCH_MARK)).as_py()):
        return None
    parsed = pc.extract_regex(rows["uid"], _STRETCH_UID)
    files, starts, ends = (pc.struct_field(parsed, name) for name in ("file", "start", "end"))
    ends = pc.if_else(pc.equal(ends, ""), "inf", ends)
    distinct = pc.unique(files).drop_null()
    hashes = pa.array([hash64(stem_of(file)) for file in distinct.to_pylist()], pa.uint64())
    columns = [hashes.take(pc.index_in(files, distinct)), starts, ends, pa.repeat(True, len(rows))]
    return pa.table(columns, STRETCHES.names).cast(STRETCHES)


def number_stretches(stretches: pa.Table) -> NDArray[np.int64]:
    """Give each stretch a number of its own, and all other rows the same one."""
    return np.where(to_numpy(stretches["recording"].is_valid()), np.arange(len(stretches)), -1)

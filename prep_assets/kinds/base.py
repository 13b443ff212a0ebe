"""The protocol of kinds, in one import. Each role has a module of its own.

A kind knows nothing of Dagster, commits, build keys or retries. Most subclass `uidwise.UidwiseKind`.
"""

from prep_assets.inputs.settings import Settings
from prep_assets.kinds.arranging import Arrangement, Arranger, OwnSplit, dropping
from prep_assets.kinds.building import (
    Builder,
    HasManifests,
    HasSteps,
    Job,
    Options,
    OptionsT,
    OutputBatch,
    Part,
    Paths,
    Survey,
)
from prep_assets.kinds.exporting import Exporter, ExportFolder
from prep_assets.kinds.reading import LayoutConflictError, Picture, Readable, Reader, RowAccess, Rows, Sound, Soundtrack
from prep_assets.records.record import Record
from prep_assets.store.format import Check


class Kind(Builder[OptionsT], Arranger, Readable, Exporter):
    """One type of bundle: how it is built, arranged in splits, read and exported.

    Most kinds subclass `UidwiseKind`, which writes `blocks` for them. Subclass `Kind` itself only if a part has
    millions of uids, so that `blocks` should yield Arrow tables directly.

    A kind must define `survey`, `blocks`, `options_type`, `reader`, `code_version` and `arrays_stored`. All else has a
    default. A bundle then names it as `kind: module:Class`.
    """

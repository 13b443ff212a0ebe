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
from prep_assets.kinds.reading import Readable, Reader, RowAccess, Rows, Soundtrack
from prep_assets.records.record import Record


class Kind(Builder[OptionsT], Arranger, Readable, Exporter):
    """A bundle in all its roles. Only `survey`, `blocks` and the class attributes without a default are required."""

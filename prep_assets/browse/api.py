"""What the page's scripts can ask for: each question's parameters, and the module that answers it."""

import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import asdict
from functools import partial
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from prep_assets.browse import distributions, drops, recording, releases, row, rows
from prep_assets.browse.catalog import Catalog
from prep_assets.browse.catalogs import open_catalogs
from prep_assets.browse.fields import MAX_FIELDS
from prep_assets.browse.jobs import Jobs
from prep_assets.browse.rows import Json, Selection
from prep_assets.codecs.lookup import Playback
from prep_assets.config.conditions import Condition
from prep_assets.config.project import Project
from prep_assets.errors import ConfigError
from prep_assets.inputs.json import loads
from prep_assets.inputs.settings import Origin, validate
from prep_assets.maintenance.history import list_releases
from prep_assets.maintenance.listen import playback_of, to_pcm16, wav_file
from prep_assets.store.format import Release

_LONGEST_SOUND_S = 600
Count = Annotated[int, Meta(ge=1, le=10**9)]


class Parameters(Struct):
    """All that any question takes. The page's own URLs use the same names."""

    dataset: str = ""
    release: Count | None = None
    q: str = ""
    where: str = "{}"
    """A dataset's `where`, as JSON."""
    sort: str | None = None
    desc: bool = False
    page: Count = 1
    row: str = ""
    seconds: Annotated[float, Meta(gt=0, le=_LONGEST_SOUND_S)] = _LONGEST_SOUND_S
    field: str = ""
    limit: Annotated[int, Meta(ge=1, le=100_000)] = 10
    bound: Literal["min", "max"] = "min"
    value: Annotated[float, Meta(ge=-1e308, le=1e308)] = 0
    bundle: str = ""
    stage: str = ""
    reason: str = ""
    uid: str = ""
    since: Count = 1
    """The release that `release` is compared with."""
    status: Literal["added", "removed", "changed"] = "changed"


class Api(ExitStack):
    """What outlasts a request. The settings are loaded for each, since `dev` runs while they are edited."""

    def __init__(self, project: Callable[[], Project], codec: str | None) -> None:
        super().__init__()
        self._project, self._codec = project, codec
        self._playbacks, self._decoding = dict[Playback, Playback](), threading.Lock()
        self.catalogs = self.enter_context(open_catalogs())
        self.comparisons = self.enter_context(releases.Comparisons(self.catalogs.spare_database))
        self._searches = self.enter_context(closing(Jobs[tuple[str, str, str], Json]()))

    def answer(self, question: str, given: Mapping[str, str]) -> Json | bytes:
        """Return JSON, or a WAV file."""
        try:
            parameters = msgspec.convert(dict(given), Parameters, strict=False)
        except msgspec.ValidationError as error:
            raise ConfigError(f"The address has a mistake. {error}.") from error
        return QUESTIONS[question](_Request(self, self._project(), parameters), parameters)

    def copies(self, catalog: Catalog, bundle: str, uid: str) -> Json:
        return self._searches.result((catalog.name, bundle, uid), partial(recording.near_copies, catalog, bundle, uid))

    def wav(self, project: Project, catalog: Catalog, key: str, seconds: float) -> bytes:
        playback = playback_of(project, download=False, model=self._codec)
        with self._decoding:  # A model takes every core, and much memory.
            sound = row.sound(catalog, key, self._playbacks.setdefault(playback, playback), seconds)
        return wav_file([to_pcm16(sound.samples)], sound.rate, sound.channels)


class _Request:
    def __init__(self, api: Api, project: Project, parameters: Parameters) -> None:
        self.api, self.project, self.store, self._given = api, project, project.store, parameters

    @property
    def release(self) -> Release:
        return self.store.release(self._given.dataset, self._given.release)

    @property
    def pair(self) -> tuple[Release, Release]:
        return self.store.release(self._given.dataset, self._given.since), self.release

    @property
    def catalog(self) -> Catalog:
        return self.api.catalogs.get(self.store, self.release)

    @property
    def selection(self) -> Selection:
        try:
            where = loads(self._given.where).items()
        except (ValueError, AttributeError) as error:
            raise ConfigError("The address has a mistake: `where` is not a JSON object.") from error
        conditions = {name: validate(Condition, each, Origin("where"), (name,)) for name, each in where}
        return Selection(self._given.q, conditions)


def _overview(catalog: Catalog, selection: Selection) -> Json:
    selection.test(catalog)  # So that a filter's mistake is told once, and not by every chart.
    fields = [
        {"name": name, "is_list": field.is_list, **asdict(catalog.summaries[name])}
        for name, field in catalog.fields.items()
    ]
    shown = catalog.summaries["uid"].rows if catalog.summaries else 0
    return {
        "unit": catalog.kind.unit,
        "fields": fields,
        "usual": rows.usual_fields(catalog),
        "most_fields": MAX_FIELDS if catalog.fields.is_full else None,
        "why_silent": catalog.reader.why_silent,
        "taken_down": sum(each.rows for each in catalog.contents.splits.values()) - shown,
        "rows": shown,
    }


QUESTIONS: dict[str, Callable[[_Request, Parameters], Json | bytes]] = {
    "datasets": lambda it, _: {"store": str(it.store.root), "datasets": releases.datasets(it.store)},
    "numbers": lambda it, given: {"numbers": it.store.release_numbers(given.dataset), "shown": it.release.number},
    "overview": lambda it, _: _overview(it.catalog, it.selection),
    "rows": lambda it, given: rows.page(it.catalog, it.selection, given.sort, given.desc, given.page),
    "row": lambda it, given: row.details(it.catalog, given.row),
    "sound": lambda it, given: it.api.wav(it.project, it.catalog, given.row, given.seconds),
    "histogram": lambda it, given: distributions.histogram(it.catalog, it.selection, given.field),
    "groups": lambda it, given: distributions.groups(it.catalog, it.selection, given.field, given.limit),
    "threshold": lambda it, given: distributions.threshold(
        it.catalog, it.selection, given.field, given.bound, given.value
    ),
    "funnel": lambda it, _: drops.funnel(it.catalog),
    "drops": lambda it, given: drops.page(it.catalog, given.bundle, given.stage, given.reason, given.q, given.page),
    "recording": lambda it, given: recording.timeline(it.catalog, given.bundle, given.uid),
    "copies": lambda it, given: it.api.copies(it.catalog, given.bundle, given.uid),
    "releases": lambda it, given: {"releases": list_releases(it.store, given.dataset)},
    "diff": lambda it, given: it.api.comparisons.page(it.store, *it.pair, given.status, given.page),
    "changes": lambda it, given: releases.changed_rows(it.store, *it.pair, given.bundle, given.uid),
}

"""The typed settings of `prep.yaml`. Each kind defines the options of its own bundles."""

import math
import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from prep_assets.backends import Access
from prep_assets.config.conditions import ALIASES, Condition, with_fallbacks
from prep_assets.inputs.settings import Settings


def check_name(name: str) -> str:
    has_bad_character = re.search(r"[/\\\x00-\x1f\x7f\ud800-\udfff]", name)
    if has_bad_character or not name.strip() or name in (".", "..") or len(name) > 255:
        raise ValueError(f"{name!r} cannot be a name: use 1 to 255 printable characters, with no slash")
    return name


def _check_endpoint(url: str) -> str:
    if not re.fullmatch(r"https?://([A-Za-z0-9.-]+|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?(/[^\s@?#]*)?", url):
        raise ValueError("write it as https://host or https://host:port, and keep any credentials in a profile")
    return url


def _as_list(given: Any) -> Any:
    return given if isinstance(given, list | tuple) or given is None else [given]


def _conditions(where: dict[str, Condition]) -> list[tuple[str, Condition]]:
    return [(ALIASES.get(field, field), condition) for field, condition in where.items()]


Name = Annotated[str, AfterValidator(check_name)]
OneOrMore = BeforeValidator(_as_list)


class SplitEntry(Settings):
    """Some of the rows of a split. A bundle's name alone, such as `songs`, is short for `{bundle: songs}`."""

    bundle: str
    """A bundle's name, or a glob. Several matches are taken in name order."""
    parts: str | list[str] | None = None
    """Which parts to take: `"7"`, `3-7`, `10-` (that number and all later ones), `0,5-9`, or a list of these. Named
    parts are given as `id10001`, or as a span in name order, `id10001..id10099`. Numbers never take a named part. A
    part that is named alone or lies in a closed range of numbers must exist: an absent one counts as failed. If a
    part's name could also be a range, write `1-3..1-3` for the part and `1..3` for the numbers.

    Default: all.
    """
    split: str | None = None
    """Which of the bundle's own splits to take rows from. In `audio`, `val`, `validation` and `dev` stand in for each
    other, a `where` on `split` chooses among all rows, and a held-out entry with `parts` takes all rows of those parts.

    Default: the one of the same name, or else the training split.
    """
    task: Name | None = None
    """For `tokens` and `audio`: the task that these rows serve, such as `cover`. One bundle can so serve several tasks
    from the same shards. The rows' `dataset` label is then `<bundle>_<task>`.

    Default: the bundle's.
    """
    where: dict[str, Condition] = {}
    """Conditions for this entry alone, written as the dataset's `where` is. A row that several entries take for the
    same task appears once.
    """

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, given: Any) -> Any:
        return given if isinstance(given, dict) else {"bundle": given}

    @model_serializer(mode="wrap")
    def _omit_unused(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Leave out what releases made before these options lack, so that their fingerprints still match."""
        return {key: value for key, value in serialize(self).items() if value or key not in ("task", "where")}

    @property
    def conditions(self) -> list[tuple[str, Condition]]:
        return _conditions(self.where)


_VOICE_LIKENESS = 0.8


class DatasetConfig(Settings):
    """A dataset says which rows to publish, and in which splits. It needs either `bundles` or `splits`.

    Its bundles must share one kind and one layout, except that `audio` and `tokens` bundles of one codec may mix.
    Changing a dataset's settings builds no part.
    """

    export: str | None = None
    """A folder or S3 prefix that always holds the newest release in `export_format`, such as `out/music`. It follows
    every build, rollback and takedown. It must be new or empty at first, and two datasets cannot share one. A `classic`
    export on disk is a symlink, which switches to a finished folder. If a split's name would make a file's name longer
    than 255 bytes, or equal to `layout.json`, a hash is put in the middle of it.
    """
    export_format: Literal["classic", "parquet", "webdataset"] = Field("classic", exclude=True)
    """What `export` holds. `classic` is the files that the kind's existing trainers read, `parquet` suits Hugging Face
    `datasets` and DuckDB, and `webdataset` is tars to stream. A `stems` dataset has only `classic`. Changing the format
    publishes no release.
    """
    splits: dict[Name, Annotated[list[SplitEntry], OneOrMore]] | None = None
    """Choose each split's rows yourself, as a list of entries for each:
    `{val: [{bundle: songs, parts: "0"}], tr: [{bundle: songs, parts: "1-"}]}`. Rows follow the order of the entries. A
    split that ends up empty stops the release.
    """
    bundles: Annotated[list[str] | None, OneOrMore] = None
    """Take all rows of these bundles, given as names or globs: `[songs, "v2_*"]`. The splits are then the bundles' own,
    such as `tr` for `tokens`. Add `fractions` to hold some rows out.
    """
    max_failed_parts: NonNegativeInt = 0
    """How many parts may fail and be left out. With more, no release is published."""
    max_invalid_fraction: float = Field(0.05, ge=0, le=1)
    """How much of a bundle may be bad data before the release stops. The share of its uids that are invalid, such as
    unreadable or missing files, is added to the share of its manifest's lines that are: 3 bad files of 100 and 3 bad
    lines of 100 make 0.06. A single invalid record always passes, unless the limit is 0.
    """
    min_release_interval_s: float = Field(0, ge=0, le=366 * 24 * 3600, exclude=True)
    """How many seconds old the newest release must be before Dagster's sensor publishes another, up to a year. Commands
    and buttons do not wait.
    """

    fractions: dict[Name, Annotated[float, Field(gt=0, le=1)]] | None = None
    """Divide the training rows of `bundles` into splits, such as `{tr: 0.9, val: 0.1}`. The shares must add up to 1.
    Rows with the same content, uid, `original_id` or `parent_id` go to one split, and a row that was published in a
    held-out split stays there. Changing the shares, or the `seed`, draws everything afresh. It cannot go with `splits`.
    """
    split_by: str | None = Field(None, min_length=1)
    """Keep all rows with the same value of this field in one split: `split_by: speaker` holds out whole speakers. It
    needs `fractions`, which are then shares of the values, not of the rows or hours. It takes any field that `where`
    does. A row with no value, or with several, is an error unless `where` drops it.
    """
    voice_likeness: float = Field(_VOICE_LIKENESS, gt=0, le=1)
    """For speakers that a model labelled, under `split_by: speaker`: how alike a training row's voice and a held-out
    voice must be for the row to be dropped as `leakage`. The more speakers are held out, the more strangers sound like
    one of them, so raise it if too many rows go. Two speakers whom your records both name always count as two people.
    """
    where: dict[str, Condition] = {}
    """Keep only the rows that meet every condition: `{duration: {min: 10}, language: [en, es]}`. The fields are
    `quality`, `language`, `duration`, `tags`, `dataset`, `uid`, any score, and any key of a row's metadata, also as a
    dotted path such as `audio_quality.score`. A field that no row has is an error.
    """
    dedupe: Annotated[list[Literal["uid", "content", "similar"]], OneOrMore] = []
    """Keep only the first copy of a recording, within each split and task. `uid` matches uids across bundles. `content`
    matches exact copies, by a 64-bit hash of their data. `similar` matches the same sound re-encoded or trimmed, in
    `audio`, `tokens` and `tts`, and is applied last. A uid that is repeated within one bundle and split is always kept
    once.
    """
    leakage: Literal["drop_copies", "report", "drop", "fail"] = "drop_copies"
    """What to do with a training row that shares its uid, its content or its `family` with a held-out row.
    `drop_copies` removes those with the same uid or content, and reports relatives such as covers. `report` keeps them
    all, and fails the `leakage` check without blocking the release. `drop` removes them all. `fail` stops the release.
    """
    leakage_by: Annotated[list[Literal["similar"]], OneOrMore] = []
    """With `[similar]`, near copies leak too, and `fractions` keeps them in one split. Chains of copies are followed.
    It works for `audio`, `tokens` and `tts`.
    """
    family: Annotated[list[str], OneOrMore] = ["original_id", "parent_id"]
    """The fields that make rows relatives, for `leakage`. They are compared with each other and with uids.
    `original_id` and `parent_id` are also followed from row to row, so a cover of a cover leaks. Add `speaker` or
    `artist` to check that none is in both training and a held-out split.
    """
    held_out: Annotated[list[str] | None, OneOrMore] = None
    """The splits that must not leak into training, such as `[val, test]`.

    Default: all but those called `tr`, `train` or the like; if there is none, those called `val`, `test` or the like.
    """
    max_hours: PositiveFloat | dict[str, PositiveFloat] | None = None
    """Keep a uniform sample of at most this many hours. A number applies to each training split, and a mapping such as
    `{tr: 1000, val: 2}` to the splits that it names. The sample depends on the seed and each row's identity alone. The
    rows must have a duration.
    """
    max_rows: PositiveInt | dict[str, PositiveInt] | None = None
    """Like `max_hours`, but counts rows."""

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if bool(self.splits) == bool(self.bundles):
            raise ValueError("give either `splits` or `bundles`")
        if self.fractions and self.splits:
            raise ValueError("`fractions` divides the rows of `bundles`, so it cannot go with `splits`")
        if self.split_by and not self.fractions:
            raise ValueError("`split_by` says how `fractions` divides rows. Add `fractions: {tr: 0.9, val: 0.1}`, say")
        total = sum(self.fractions.values()) if self.fractions else 1
        if not math.isclose(total, 1):
            raise ValueError(f"`fractions` must add up to 1, not {total:g}")
        return self

    @model_serializer(mode="wrap")
    def _omit_unused(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Leave out what releases made before these options lack, so that their fingerprints still match."""
        unused = {"leakage_by": not self.leakage_by, "split_by": not self.split_by}
        unused["voice_likeness"] = self.voice_likeness == _VOICE_LIKENESS
        return {key: value for key, value in serialize(self).items() if not unused.get(key)}

    @property
    def split_field(self) -> str | None:
        """Return `split_by` as rows spell it."""
        return self.split_by and ALIASES.get(self.split_by, self.split_by)

    @property
    def similar_setting(self) -> str | None:
        """Name a setting that asks for near-duplicates, if any does."""
        return "dedupe" if "similar" in self.dedupe else "leakage_by" if self.leakage_by else None

    @property
    def entries(self) -> list[tuple[str | None, SplitEntry]]:
        """Each pair of a split's name and an entry. Under `bundles` the name is None: the kind's own splits apply."""
        if self.splits:
            return [(split, entry) for split, entries in self.splits.items() for entry in entries]
        return [(None, SplitEntry(bundle=pattern)) for pattern in self.bundles or ()]

    @property
    def fields(self) -> list[str]:
        """List the fields of rows that curation looks at."""
        tested = [name for name, _ in self.conditions + self.entry_conditions]
        return with_fallbacks([*self.family, *tested, *filter(None, [self.split_field])])

    @property
    def conditions(self) -> list[tuple[str, Condition]]:
        return _conditions(self.where)

    @property
    def entry_conditions(self) -> list[tuple[str, Condition]]:
        """List the distinct conditions of the splits' entries."""
        return list(dict.fromkeys(each for _, entry in self.entries for each in entry.conditions))

    @property
    def compares_rows(self) -> bool:
        """Say whether rows are compared for copies, or between splits that the dataset makes."""
        return bool(self.dedupe or self.fractions or len(self.splits or ()) > 1)

    @property
    def names_tasks(self) -> bool:
        return any(entry.task for _, entry in self.entries)


class S3Config(Settings):
    """How to reach a bundle's or the store's paths on S3, such as `s3: {profile: team, region: eu-north-1}`.

    What is left out comes from the `AWS_*` variables and profiles, as for any boto3 program. A bundle's settings cover
    all of its paths, and a bundle never takes the store's. Changing them rebuilds nothing. No key takes a secret: keep
    those in a profile. With any key but `requester_pays`, an `S3Resource` that was given to Dagster is not used for
    that bundle or store.
    """

    profile: str | None = Field(None, min_length=1)
    """A profile in `~/.aws`. Its keys are used in place of those in the environment."""
    endpoint_url: Annotated[str, AfterValidator(_check_endpoint)] | None = None
    """An S3 server other than Amazon's, as `https://host:port`. It overrides `AWS_ENDPOINT_URL`, which overrides a
    profile's.
    """
    region: str | None = Field(None, min_length=1)
    """The bucket's region, such as `eu-north-1`."""
    anonymous: bool = False
    """Send no credentials, to read a public bucket."""
    requester_pays: bool = False
    """Accept the charges of a Requester Pays bucket. It cannot go with `anonymous`."""

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.anonymous and self.requester_pays:
            raise ValueError("`requester_pays` needs credentials to charge, so it cannot go with `anonymous`")
        return self

    @property
    def access(self) -> Access:
        return Access(**self.model_dump())


class ScoresConfig(Settings):
    """Tables that add fields to the rows of a bundle of any kind: a classifier's output, say.

    No part depends on them, so adding or changing a table publishes a release and builds no part.
    """

    scores: Annotated[list[Annotated[str, Field(min_length=1)]] | None, OneOrMore] = None
    """The tables' paths, such as `[mos.csv]`. Each is CSV, JSON Lines or Parquet, with an `id` column, or any other
    that names a recording in a manifest. Its other columns become fields for `where`, `family`, `split_by` and the
    reader. A column may not have the name of a field that the rows or another table have already, with two exceptions:
    `speaker` overrides the rows' own, and `quality` is allowed if the rows have none.
    """


class StoreConfig(Settings):
    """Where the store is. `store: out/store` is short for `store: {path: out/store}`."""

    path: str = Field(min_length=1)
    """A folder, or `s3://bucket/prefix`. On disk, the file system must have hard links."""
    s3: S3Config = S3Config()
    """How to reach the store on S3. These settings also cover exports and reports, but no bundle."""

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, given: Any) -> Any:
        return given if isinstance(given, dict) else {"path": given}


class Config(Settings):
    """The top level of `prep.yaml`, the one file that describes a project.

    Commands read it from the current folder, from `-c FILE`, or from `PREP_ASSETS_CONFIG`. A relative path in it starts
    at the file's folder, and any path may be `s3://bucket/prefix`. An unknown key is an error that gives its line and
    the nearest valid key. The name of a bundle, a dataset or a split is 1 to 255 printable characters with no slash.
    """

    store: StoreConfig
    """The folder or S3 prefix that holds shards and releases, such as `store` or `s3://team/store`."""
    seed: int = 0
    """Decides every random draw, together with the bundle's name and the uid: offsets, fractions, caps and shuffles."""
    bundles: dict[Name, dict[str, Any]] = {}
    """The sources of raw data, by name. Each has a `kind`, a `path`, and the keys of its kind."""
    discover: Annotated[list[dict[str, Any]], OneOrMore] = []
    """Rules that make a bundle of every folder which matches a glob. A rule is written like a bundle, with the glob as
    its `path`: `{path: "v2/*", kind: tokens, manifest: "manifests/{name}.jsonl"}`. Each bundle is named after its
    folder, and `{name}` in the other keys stands for that name. A folder whose name is taken, or cannot be a name, is
    skipped with a warning.
    """
    datasets: dict[Name, DatasetConfig] = {}
    """What to publish, by name."""
    settle_s: float = Field(15, ge=0)
    """For how many seconds Dagster's sensor must have seen a part's files unchanged before it builds them. This keeps
    it from reading a half-copied file. The files' own times do not count.
    """

    @model_validator(mode="before")
    @classmethod
    def _skip_empty_sections(cls, given: Any) -> Any:
        sections = ("bundles", "discover", "datasets")
        return {key: value for key, value in given.items() if value is not None or key not in sections}

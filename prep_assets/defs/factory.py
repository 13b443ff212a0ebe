"""Makes a project's definitions: by `build_defs`, or as a component for `defs.yaml` and `dg`.

For each bundle:   manifest -> uids -> segments -> shard    (the last three partitioned by part)
For each dataset:  info_index -> export

A kind that encodes files has `encoded` before `uids`. `annotate` adds `measured` there, and an asset for each step.
"""

import logging
import os
import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.parse import quote

import dagster as dg
from dagster_aws.s3 import S3Resource
from pydantic import BaseModel, Field

from prep_assets.config.project import Project, settings_file
from prep_assets.defs import internals
from prep_assets.defs.backfill import backfill_job, launch_sensor
from prep_assets.defs.bundles import manifest_asset, stage_assets
from prep_assets.defs.datasets import export_asset, index_asset
from prep_assets.defs.metadata import fitted
from prep_assets.defs.outline import Outline
from prep_assets.defs.partitions import register_first_parts
from prep_assets.defs.scope import EXPORT, INDEX, MANIFEST, Scope, asset_key
from prep_assets.defs.sensor import reconcile_sensor
from prep_assets.engine.selection import INDEX_VERSION
from prep_assets.errors import ConfigError, PrepError, one_line, printable
from prep_assets.store.format import ENCODED, MEASURED, VERSION

SpecTranslator = Callable[[dg.AssetSpec], dg.AssetSpec]

BROWSE_VARIABLE = "PREP_ASSETS_BROWSE_URL"
TAG = "prep_assets"
"""On every asset, so that a host's job can leave them all out."""

_DESCRIPTIONS = {
    MANIFEST: "The bundle's parts, and its manifest indexed once so that each part loads only its own records.",
    ENCODED: "What the model makes of each of the part's files, kept by content so that none is encoded twice.",
    MEASURED: "The loudness, peak and other measures of each recording and each of its rows.",
    "utterances": "Where each recording has speech, cut at its pauses.",
    "speakers": "Whose voice each row has within its recording. Rows are cut where the voice changes.",
    "transcript": "The words and the language of each row.",
    "quality": "How listeners would rate each row's sound, by DNSMOS.",
    "uids": "Who is in: each uid of the part, kept or dropped with a reason.",
    "segments": "Where to cut: the training rows of each kept uid.",
    "shard": "The part's rows, as memory-mappable arrays with no padding.",
    INDEX: "The dataset's rows, curated, checked and published as a numbered release.",
    EXPORT: "The newest release, as the files that existing trainers read.",
}
_OWN_STEP = "What a step of the project's own says of each recording, kept by content so that it runs once."
_GONE = "**The settings no longer have this asset.** It goes once the sensor finds that no job selects it."
_FORMATS = {ENCODED: "numpy", "shard": "numpy", EXPORT: "file"} | dict.fromkeys(("uids", "segments", INDEX), "parquet")


def build_defs(
    config: str | Path,
    s3: S3Resource | None = None,
    *,
    key_prefix: str | Sequence[str] | None = None,
    get_asset_spec: SpecTranslator | None = None,
) -> dg.Definitions:
    """Make the Dagster definitions of a project, to merge into a deployment that you already have.

    You get assets for every bundle and dataset, the checks of each dataset's index, a `backfill` job, and two sensors
    that are on from the start. The definitions set no executor, logger or resource, so the assets run with yours.
    They hand nothing to an I/O manager: depend on them with `deps`, and read the release with `open_dataset`.

    A broken `prep.yaml` does not stop your code location from loading. You get the definitions that the file last
    gave, each asset shows the cause, and the project's runs fail until the file is fixed.

    Args:
        config: The path of `prep.yaml`, or of its folder. Every run reads the file, so it must be at this path
            wherever runs execute.
        s3: A `dagster_aws.s3.S3Resource`, whose settings are used to reach S3. Its text settings may be `dg.EnvVar`s.
            By default, the `AWS_*` variables and profiles are used.
        key_prefix: What to put before each asset key: a word, a list of words, or `"a/b"`. A word may have letters,
            digits, `_` and `-`. The prefix also starts the names of groups, partitions, the job and the sensors, so
            `"audio"` gives the asset `audio/songs/shard` and the job `audio_backfill`. Give each project of a
            deployment its own prefix, even if they are in different code locations. By default there is none.
        get_asset_spec: A function that is given each asset's `dg.AssetSpec`, and returns the spec to use in its place,
            for instance with another key, group or owners. The key that it is given ends in the stage, such as
            `shard`, and the metadata has the `bundle` or `dataset`. Dependencies, checks and sensors follow a changed
            key. `partitions_def` and `skippable` must stay as they are. By default the specs are not changed.

    Returns:
        Definitions to load by themselves, or to pass to `dg.Definitions.merge`.

    Raises:
        PrepError: If `key_prefix` has other characters, or `get_asset_spec` changes what must stay. Under
            `dg check defs`, also if `prep.yaml` is missing or broken.

    Example:
        import dagster as dg

        from prep_assets import open_dataset
        from prep_assets.defs import build_defs

        @dg.asset(deps=[dg.AssetKey(["audio", "music", "info_index"])])
        def model() -> None:
            rows = open_dataset("store", "music")
            print(f"Training on {len(rows)} rows")

        defs = dg.Definitions.merge(dg.Definitions(assets=[model]), build_defs("prep.yaml", key_prefix="audio"))
    """
    return make_scope(config, s3, _split_prefix(key_prefix or ()), get_asset_spec).definitions


def make_scope(
    config: str | Path,
    s3: S3Resource | None = None,
    prefix: Sequence[str] = (),
    translate: SpecTranslator | None = None,
    *,
    is_guest: bool = True,
) -> Scope:
    """Do the work of `build_defs`. The scope that is returned has the definitions, and knows their names."""
    # The back end retries, and unlike boto3 it also resumes a body that was cut off.
    scope = Scope(settings_file(config).absolute(), s3 or S3Resource(max_attempts=0), tuple(prefix), is_guest)
    is_validating = bool(os.environ.get("DAGSTER_IS_DEFS_VALIDATION_CLI"))
    if is_validating:
        Project.load(scope.config)
    outline, fault = _outline_of(scope, keep_gone=is_guest and not is_validating)
    if not (fault or is_validating):
        outline.save(scope)

    _add_specs(scope, outline, translate, fault)
    assets = [make(scope, name) for name in outline.bundles for make in (manifest_asset, stage_assets)]
    for name, dataset in outline.datasets.items():
        assets.append(index_asset(scope, name, dataset.checks))
        if dataset.has_export:
            assets.append(export_asset(scope, name))
    sensors = [reconcile_sensor(scope, outline, is_stand_in=bool(fault)), launch_sensor(scope)]
    scope.definitions = dg.Definitions(assets=assets, jobs=[backfill_job(scope)], sensors=sensors)

    instance = None if fault or is_validating else internals.loading_instance()
    if instance:
        register_first_parts(instance, scope, outline.bundles)
    return scope


def _outline_of(scope: Scope, *, keep_gone: bool) -> tuple[Outline, str | None]:
    """Outline the definitions, and give the fault if the last good ones must stand in."""
    last = Outline.last_good(scope)
    try:
        return Outline.of(scope.load()).keeping(last, last.assets if keep_gone else ()), None
    except Exception as error:  # A kind of the user's own may raise anything.
        is_ours = isinstance(error, PrepError)
        fault = printable(str(error) if is_ours else f"{scope.config}: {error!r}")
        logging.getLogger("prep_assets").error("%s", fault, exc_info=not is_ours)
        return last, fault


def _split_prefix(prefix: str | Sequence[str]) -> list[str]:
    """Read a key prefix, in which a slash separates two words, as it does in Dagster's UI."""
    text = prefix if isinstance(prefix, str) else "/".join(prefix)
    words = [word for word in text.split("/") if word]
    if not all(re.fullmatch(r"[A-Za-z0-9_-]+", word) for word in words):
        raise ConfigError(f"The key_prefix {prefix!r} cannot start an asset key. Use letters, digits, _, - and /.")
    return words


def _add_specs(scope: Scope, outline: Outline, translate: SpecTranslator | None, fault: str | None) -> None:
    """Fill `scope.specs`. Each is translated before its children are made, so that they follow a changed key."""

    def add(owner: str, stage: str, metadata: dict[str, Any], **options: Any) -> None:
        spec = dg.AssetSpec(
            asset_key(owner, stage).with_prefix(scope.prefix),
            description=_DESCRIPTIONS.get(stage, _OWN_STEP),
            group_name=scope.name(owner),
            kinds={"python", _FORMATS.get(stage, "json")},
            tags={TAG: ""},
            metadata=metadata,
            **options,
        )
        final = translate(spec) if translate else spec
        if (final.partitions_def, final.skippable) != (spec.partitions_def, spec.skippable):
            raise ConfigError(
                f"get_asset_spec changed `partitions_def` or `skippable` of {spec.key.to_user_string()}, which "
                "its runs rely on. Keep both, by returning `spec.replace_attributes(...)`."
            )
        if fault:
            final = final.replace_attributes(description=_notice(fault, scope.folder))
        elif (owner, stage) in outline.gone:
            final = final.replace_attributes(description=_GONE)
        scope.specs[owner, stage] = final

    for name, bundle in outline.bundles.items():
        shared: dict[str, Any] = {
            "code_version": bundle.code_version,
            "metadata": {"bundle": name, "kind": bundle.kind},
        }
        add(name, MANIFEST, **shared)
        partitions = dg.DynamicPartitionsDefinition(name=scope.partitions(name))
        for parent, stage in pairwise((MANIFEST, *bundle.stages)):
            add(name, stage, deps=[scope.key(name, parent)], partitions_def=partitions, skippable=True, **shared)

    for name, dataset in outline.datasets.items():
        shards = [scope.key(bundle, "shard") for bundle in dataset.bundles if bundle in outline.bundles]
        add(
            name,
            INDEX,
            {"dataset": name, **_browse_link(name)},
            deps=shards,
            code_version=INDEX_VERSION,
            skippable=True,
        )
        if dataset.has_export:
            add(name, EXPORT, {"dataset": name}, deps=[scope.key(name, INDEX)], code_version=str(VERSION))


def _notice(fault: str, folder: str) -> str:
    """Turn a fault into an asset's description, which the UI shows in the graph and renders as Markdown."""
    text = fitted(" ".join(map(one_line, fault.splitlines())), folder)
    return "**The settings cannot be loaded.** " + re.sub(r"[\\`*_~<>\[\]#&|]", r"\\\g<0>", text)


def _browse_link(dataset: str) -> dict[str, Any]:
    """Link to the newest release's rows, if `dev` serves them. No event keeps the link, which would outlive that."""
    if base := os.environ.get(BROWSE_VARIABLE):
        return {"browse": dg.MetadataValue.url(f"{base}/rows?dataset={quote(dataset, safe='')}")}
    return {}


class S3Settings(dg.Model, dg.Resolvable):
    """How to reach S3. What is left out follows the AWS_* variables and profiles."""

    endpoint_url: str | None = Field(None, description="The address of an S3 server other than Amazon's.")
    region_name: str | None = None
    profile_name: str | None = None
    aws_access_key_id: str | None = None
    aws_secret_access_key: str | None = Field(None, examples=["{{ env.DATA_SECRET_KEY }}"], repr=False)
    aws_session_token: str | None = Field(None, repr=False)


class ScaffoldParams(BaseModel):
    config: str = Field("prep.yaml", description="The project's prep.yaml, relative to the working folder.")
    key_prefix: str | None = Field(None, description="What to put before each asset key.")


class PrepAssetsScaffolder(dg.Scaffolder[ScaffoldParams]):
    """Writes a `defs.yaml` that points to a `prep.yaml`."""

    @classmethod
    def get_scaffold_params(cls) -> type[ScaffoldParams]:
        return ScaffoldParams

    def scaffold(self, request: dg.ScaffoldRequest[ScaffoldParams]) -> None:
        folder = request.target_path.parent if request.append else request.target_path
        config = os.path.relpath(Path(request.params.config).expanduser().resolve(), folder.resolve())
        dg.scaffold_component(request, request.params.model_dump(exclude_none=True) | {"config": config})


@dg.scaffold_with(PrepAssetsScaffolder)
class PrepAssetsComponent(dg.Component, dg.Model, dg.Resolvable):
    """The assets, checks, backfill job and sensors of a prep-assets project.

    This is `build_defs` as a component, for a deployment that is managed with `dg`. To write its `defs.yaml`, run
    `dg scaffold defs prep_assets.defs.PrepAssetsComponent audio --config data/prep.yaml --key-prefix audio`.
    The arguments below are the `attributes` of that file.

    To change the keys, groups or owners of the assets, override `get_asset_spec` as the example does, and name your
    class as the `type` in `defs.yaml`.

    Args:
        config: The path of `prep.yaml`, or of its folder, relative to `defs.yaml`. Every run reads the file, so it must
            be at this path wherever runs execute.
        key_prefix: What to put before each asset key, and before the names of groups, partitions, the job and the
            sensors: a word, a list of words, or `a/b`. A word may have letters, digits, `_` and `-`. Give each project
            of a deployment its own prefix. By default there is none.
        s3: How to reach S3: a mapping with any of `endpoint_url`, `region_name`, `profile_name`, `aws_access_key_id`,
            `aws_secret_access_key` and `aws_session_token`. In `defs.yaml`, `"{{ env.NAME }}"` takes a value from the
            environment. What is left out follows the `AWS_*` variables and profiles.

    Example:
        import dagster as dg

        from prep_assets.defs import PrepAssetsComponent

        class AudioData(PrepAssetsComponent):
            def get_asset_spec(self, spec: dg.AssetSpec) -> dg.AssetSpec:
                return spec.replace_attributes(key=spec.key.with_prefix("lake"), owners=["team:audio"])

        component = AudioData(config="prep.yaml", key_prefix="audio")  # As `dg` makes it from `defs.yaml`.
    """

    config: str = Field(description="The project's prep.yaml, relative to this defs.yaml.")
    key_prefix: str | list[str] | None = Field(
        None, description="Goes before each asset key, and the names of groups, partitions, the job and the sensors."
    )
    s3: S3Settings | None = Field(None, description="How to reach S3. By default, as the AWS_* variables say.")

    def get_asset_spec(self, spec: dg.AssetSpec) -> dg.AssetSpec:
        """Return the spec to define an asset with. Override this to change its key, group, owners, tags or deps.

        Dependencies, checks and sensors follow a changed key. `partitions_def` and `skippable` must stay as they are.

        Args:
            spec: The spec that the asset would have. Its key ends in the stage, such as `shard`, and its metadata has
                the `bundle` or `dataset`.
        """
        return spec

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        """Make the project's definitions. Dagster calls this as it loads the component.

        Args:
            context: Says where `defs.yaml` is.
        """
        s3 = S3Resource(max_attempts=0, **self.s3.model_dump()) if self.s3 else None
        config = context.path / Path(self.config).expanduser()
        return build_defs(config, s3, key_prefix=self.key_prefix, get_asset_spec=self.get_asset_spec)

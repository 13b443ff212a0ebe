"""Makes a project's definitions: by `build_defs`, or as a component for `defs.yaml` and `dg`.

For each bundle:   manifest -> uids -> segments -> shard    (the last three partitioned by part)
For each dataset:  info_index -> export

A kind that encodes files has `encoded` before `uids`.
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
    """Make the definitions for a `prep.yaml`, to merge into a deployment. They set no executor, logger or resource.

    `key_prefix` goes before each asset key, and before the names of groups, partitions, the job and the sensors.
    `get_asset_spec` may change each asset's spec. By default, `s3` follows the AWS_* variables and profiles.
    While the settings cannot be loaded, the definitions are those that they last gave, and the sensor shows the cause.
    Under `dg check defs` they raise a `ConfigError` instead.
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
    """Read a key prefix, in which a slash parts two words, as it does in Dagster's UI."""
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
    """Word a fault as a description, which is Markdown, and is on an asset's first screen and in the graph."""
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
    """The assets, checks, backfill job and sensors of a prep-assets project."""

    config: str = Field(description="The project's prep.yaml, relative to this defs.yaml.")
    key_prefix: str | list[str] | None = Field(
        None, description="Goes before each asset key, and the names of groups, partitions, the job and the sensors."
    )
    s3: S3Settings | None = Field(None, description="How to reach S3. By default, as the AWS_* variables say.")

    def get_asset_spec(self, spec: dg.AssetSpec) -> dg.AssetSpec:
        """Return the spec to define an asset with. Override this to change its key, group, owners, tags or deps.

        The key of `spec` ends in its stage, and its metadata has its `bundle` or `dataset`.
        """
        return spec

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        s3 = S3Resource(max_attempts=0, **self.s3.model_dump()) if self.s3 else None
        config = context.path / Path(self.config).expanduser()
        return build_defs(config, s3, key_prefix=self.key_prefix, get_asset_spec=self.get_asset_spec)

"""What bundles, datasets and parts are called in Dagster, which allows fewer characters than a folder's name does."""

import re
from urllib.parse import quote, unquote

import dagster as dg

from prep_assets.hashing import fingerprint

MANIFEST, INDEX, EXPORT = "manifest", "info_index", "export"

_NOT_IN_A_KEY = re.compile(r"[%|,\[\]\x00-\x1f\x7f]|\.(?=\.)|(?<=\.)\.|^[ .]|[ .]$")


def identifier(name: str) -> str:
    """The name itself if Dagster accepts it. Distinct names get distinct identifiers."""
    if len(name) <= 60 and re.fullmatch(r"[A-Za-z0-9]+(_[A-Za-z0-9]+)*", name):
        return name
    return f"{'_'.join(re.findall('[A-Za-z0-9]+', name))[:40]}__{fingerprint(name)[:8]}"


def asset_key(owner: str, stage: str) -> dg.AssetKey:
    """One asset of a bundle or a dataset."""
    return dg.AssetKey([identifier(owner), stage])


def partitions_name(bundle: str) -> str:
    return f"{identifier(bundle)}_parts"


def partition_of(part: str) -> str:
    """A part's key, with the characters that mean something in a range of partitions written as in a URL."""
    return _NOT_IN_A_KEY.sub(lambda found: "%2E" if found[0] == "." else quote(found[0]), part)


def part_of(partition: str) -> str:
    return unquote(partition)

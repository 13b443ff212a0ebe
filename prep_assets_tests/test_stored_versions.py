"""A store of each format version, as that version wrote it, opens whole."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from prep_assets import format
from prep_assets.kinds import NAMES

STORES = Path(__file__).parent / "data" / "stores"


def rows_as_read(site, dataset):
    """Each row's metadata, with the shape and the sum of each array."""

    def told(value):
        return [*value.shape, float(f"{value.sum(dtype=float):.4g}")] if isinstance(value, np.ndarray) else value

    splits = {name: site.open(dataset, name) for name in site.open(dataset).splits}
    return {
        name: [[rows.meta(row), {key: told(value) for key, value in rows[row].items()}] for row in range(len(rows))]
        for name, rows in splits.items()
    }


@pytest.mark.parametrize("version", range(1, format.VERSION + 1))
def test_a_store_opens_whole(site, version):
    shutil.copytree(STORES / str(version) / "store", site.folder / "store")
    expected = json.loads((STORES / str(version) / "rows.json").read_text())
    assert set(NAMES) >= expected.keys() >= {"tokens", "tts", "stems", "speakers", "text"}
    for dataset, rows in expected.items():
        assert rows_as_read(site, dataset) == rows
        site.run("export", dataset, site.folder / dataset)
        site.run("report", dataset)
    site.run("verify", "--deep")
    assert site.run("diff", "tokens", 1, 2, "--json").json["removed"] == [{"bundle": "songs", "uid": "songs-1-1"}]
    assert site.explain("songs-1-1", "tokens")["drops"][0]["reason"] == "taken_down"
    assert site.explain("songs-1-0", "tokens")["leaks"]

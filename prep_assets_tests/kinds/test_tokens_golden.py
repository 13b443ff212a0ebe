import hashlib
import json

import numpy as np

from prep_assets_tests.support.site import GOLDEN


def test_the_export_equals_the_original_scripts_row_for_row(any_site):
    site = any_site
    site.upload(GOLDEN / "tokens")
    site.settings["bundles"]["songs"] = {
        "kind": "tokens",
        "path": site.path("bundles/v1/songs"),
        "manifest": site.path("manifests/songs.jsonl"),
        "overlays": [site.path("manifests/songs_quality.json")],
        "random_offset": False,
    }
    site.settings["datasets"]["music"] = {"bundles": ["*"], "export": site.path("out")}
    site.build()

    files = site.exported()
    metas = [json.loads(line) for line in files["metas_tr.jsonl"].decode("ascii").splitlines()]
    rows = np.frombuffer(files["data_tr.bin"], "<u2").reshape(-1, 6016, 13)
    found = [{"meta": m, "row_sha256": hashlib.sha256(row).hexdigest()} for m, row in zip(metas, rows, strict=True)]
    found.sort(key=lambda row: (row["meta"]["id"], row["meta"]["start_s"]))
    expected = [json.loads(line) for line in (GOLDEN / "tokens/expected.jsonl").read_text().splitlines()]
    assert len(expected) == 76
    assert list(map(json.dumps, found)) == list(map(json.dumps, expected))  # As text, so that key order counts.

    names = dict.fromkeys(meta["dataset"] for meta in metas)
    assert list(json.loads(files["info_tr.json"]).items()) == [
        (name, {"idx_list": [n for n, meta in enumerate(metas) if meta["dataset"] == name], "task": "default"})
        for name in names
    ]
    described = json.loads(files["layout.json"])["files"]["data_tr.bin"]
    assert (described["dtype"], described["shape"]) == ("uint16", [76, 6016, 13])
    assert np.array_equal(site.open().batch([3, 1, 4])["tokens"], rows[[3, 1, 4]])

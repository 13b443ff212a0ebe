"""A line that cannot be read counts as invalid, and one in an overlay stops the build."""

import pytest

from prep_assets_tests.support.audio import noise, sound
from prep_assets_tests.support.recordings import talks
from prep_assets_tests.support.site import jsonl
from prep_assets_tests.support.tts import corpus


def said(site, code=0):
    return " ".join(site.run("build", "-j", 1, code=code).err.split())


def tokens_manifest(site):
    site.tokens(parts=1)
    return "manifests/songs.jsonl"


def audio_table(site):
    talks(site, {"a.wav": 1, "b.wav": 1, "metadata.csv": "file_name,text\na.wav,one\nb.wav,two\n"})
    return "rec/metadata.csv"


def tts_manifest(site):
    corpus(site).put("g/train.json", jsonl({"id": f"{stem}.wav"} for stem in "abc"))
    return "g/train.json"


def stems_table(site):
    paths = [f"a/{stem}.wav" for stem in ("mix", "vocals", "accompaniment")]
    for path in paths:
        site.put(f"audio/{path}", sound(noise(path, 16000, 2), 8000))
    site.put("train.csv", f"mix_path,vocals_path,accompaniment_path\n{','.join(paths)}\n".encode())
    small = {"sample_rate": 8000, "frame_length": 512, "frame_step": 128, "T": 24, "F": 64, "chunk_duration": 1}
    site.settings["bundles"]["songs"] = {"kind": "stems", "path": "audio", "train_csv": "train.csv", **small}
    return "train.csv"


def append(site, name, data):
    site.put(name, (site.root / name).read() + data)


@pytest.mark.parametrize("manifest", [tokens_manifest, audio_table, tts_manifest, stems_table])
def test_one_bad_line_is_told_and_two_stop_a_small_bundle(site, manifest):
    name = manifest(site)
    site.settings["datasets"]["music"] = {"bundles": ["*"]}
    site.build()
    append(site, name, b"caf\xe9,x\n")
    assert "is not UTF-8" in said(site)
    append(site, name, b"th\xe9,y")
    for _ in range(2):  # The second time, the manifest's index is the stored one.
        error = said(site, code=1)
        assert "are invalid, over the `max_invalid_fraction` of 0.05" in error
    limit = error.partition("give the dataset `max_invalid_fraction: ")[2].partition("`")[0]
    site.settings["datasets"]["music"]["max_invalid_fraction"] = float(limit)
    site.build()


def test_lines_are_weighed_against_their_manifest_and_not_against_the_parts_that_have_landed(site):
    name = tokens_manifest(site)
    append(site, name, b"{\n{\n" + jsonl({"id": f"later-{n}"} for n in range(34)))
    assert site.build()["manifests"]["songs"]["invalid"] == 2
    append(site, name, b"{\n")
    assert "0 of 4 uids and 3 of 41 manifest lines are invalid" in said(site, code=1)


def test_a_line_that_a_different_one_replaces_counts_as_invalid(site):
    name = tokens_manifest(site)
    append(site, name, (site.root / name).read())
    assert "more than once" not in said(site)
    append(site, name, jsonl({"id": f"songs-0-{n}", "text": "other"} for n in range(2)))
    error = said(site, code=1)
    assert "2 of 10 manifest lines are invalid" in error and "'songs-0-0' is in manifest more than once" in error


def test_records_that_the_index_finds_to_share_their_tokens_are_invalid(site):
    corpus(site).put("g/train.json", jsonl({"path": f"{path}.wav"} for path in ("x/a", "y/a", "x/b", "y/b", "c")))
    site.settings["datasets"]["music"]["max_invalid_fraction"] = 0.5
    error = said(site, code=1)
    assert "2 of 3 uids" in error and "a.wav: records of different audio files name its tokens" in error


def test_the_uids_of_a_listings_bad_lines_are_invalid(site):
    site.tokens(parts=1).put("bundles/songs/coarse/metas/part_0.jsonl", b'{"id": "songs-0-0"}\n{"id": "so')
    assert "3 of 4 uids are invalid" in said(site, code=1)


@pytest.mark.parametrize("line", [b'{"id": "a", "lang": "de",}', b'{"lang": "de"}', b'{"id": "x", "offset": "soon"}'])
@pytest.mark.parametrize("is_fresh", [True, False])
@pytest.mark.parametrize("manifest", [tokens_manifest, audio_table])
def test_a_bad_line_in_an_overlay_stops_the_build(site, manifest, is_fresh, line):
    manifest(site)
    (bundle,) = site.settings["bundles"].values()
    bundle["overlays"] = ["fixes.jsonl"]
    site.settings["datasets"]["music"] |= {"max_failed_parts": 9, "max_invalid_fraction": 1}
    site.put("fixes.jsonl", jsonl([{"id": "a", "lang": "en"}]))
    if not is_fresh:
        site.build()
    append(site, "fixes.jsonl", line)
    error = said(site, code=1)
    assert "fixes.jsonl, line 2" in error and "Fix or remove that line of the overlay" in error


def test_a_later_line_of_an_overlay_undoes_no_other_field(site):
    lines = [{"id": "songs-0-0", "lang": "de", "artist": "first"}, {"id": "songs-0-0", "artist": "last"}]
    site.put("fixes.jsonl", jsonl(lines))
    site.tokens(parts=1, overlays=["fixes.jsonl"]).settings["datasets"]["music"]["where"] = {"lang": "de"}
    site.build()
    assert site.open().meta(0)["artist"] == "last"

"""Token arrays either way round, and streams of different rates."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prep_assets import PrepError
from prep_assets.kinds.tokens.frames import frame_at, most_frames
from prep_assets_tests.support.site import npz


def tokens(*shape):
    return np.random.default_rng(shape).integers(1024, size=shape, dtype="int16")


def bundle(site, tracks, streams=None, **layout):
    """One part from {uid: {stream: array}}."""
    streams = streams or [{"name": "codes", "codebooks": 8, "size": 1024}]
    for name in (stream["name"] for stream in streams):
        site.put(f"data/{name}/part_0.npz", npz({uid: arrays[name] for uid, arrays in tracks.items()}, compress=True))
    options = {"kind": "tokens", "path": "data", "metas": False, "random_offset": False}
    site.settings["bundles"]["b"] = options | {"layout": {"streams": streams, **layout}}
    site.settings["datasets"]["music"] = {"bundles": ["b"], "max_invalid_fraction": 0.5}
    return site


def of_shapes(site, shapes, **layout):
    tracks = {f"u{number}": {"codes": tokens(*shape)} for number, shape in enumerate(shapes)}
    return bundle(site, tracks, **{"rate_hz": 12.5, **layout})


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("lengths", [[750] * 4, [750], [50] * 4, [14, 20, 25, 30], [750, 20, 400]])
def test_transposed_arrays_are_refused_in_either_direction(site, axis, lengths):
    shapes = [(frames, 32) if axis else (32, frames) for frames in lengths]
    of_shapes(site, shapes, **({"time_axis": 1} if axis else {}))
    if axis and lengths == [50] * 4:  # 32 frames of 50 codebooks are possible, and the user has said so.
        assert site.build()["built"] == 1
        return
    assert f"set layout.time_axis: {1 - axis}" in site.run("build", "-j", 1, code=1).err
    of_shapes(site, shapes, time_axis=1 - axis).build()
    assert [row["tokens"].shape for row in site.open()] == [(frames, 8) for frames in lengths]


@pytest.mark.parametrize(
    ("odd", "outcome"), [((10, 32), "too_short"), ((20, 32), None), ((32, 100), "bad_shape"), ((90, 16), None)]
)
def test_one_odd_array_is_judged_by_the_others(site, odd, outcome):
    of_shapes(site, [odd, *[(100, 32)] * 5]).build()
    assert next((drop["reason"] for drop in site.explain("u0")["drops"]), None) == outcome
    assert len(site.open()) == (5 if outcome else 6)


def test_clips_of_one_length_may_differ_in_codebooks(site):
    of_shapes(site, [(750, 8), (750, 16), (750, 32)]).build()
    assert len(site.open()) == 3


def test_a_single_frame_is_not_a_batch_of_one(site):
    streams = [{"name": "codes", "codebooks": 1, "size": 1024}]
    of_shapes(site, [(1, 32), (100, 32), (90, 32)], streams=streams).build()
    assert site.uids() == ["u1", "u2"]


def test_streams_of_ones_own_need_a_rate_to_be_built_but_not_for_a_takedown(site):
    tracks = {"a": {"codes": tokens(50, 8)}, "gone": {"codes": tokens(60, 8)}}
    bundle(site, tracks, rate_hz=25).build()
    assert "under its `layout`, write `rate_hz: " in bundle(site, tracks).run("build", code=2).err
    site.run("takedown", "gone")
    assert site.uids() == ["a"]


BARK = [
    {"name": "semantic", "codebooks": 1, "size": 1024, "rate_hz": 50},
    {"name": "codec", "codebooks": 2, "size": 2000, "rate_hz": 75},
]
TRACKS = {
    "long": {"semantic": tokens(351), "codec": tokens(528, 2)},
    "odd": {"semantic": tokens(100), "codec": tokens(200, 2)},
    "short": {"semantic": tokens(60), "codec": tokens(90, 2)},
}


@pytest.mark.parametrize(("layout", "lengths"), [({}, [151, 151]), ({"rate_hz": 75}, [101, 100, 101])])
def test_streams_of_different_rates_are_cut_at_the_same_seconds(site, layout, lengths):
    bundle(site, TRACKS, BARK, row_frames=151, **layout).build()
    rows = site.open()
    assert site.explain("odd")["drops"][0]["reason"] == "length_mismatch"
    long = [rows[number] for number, uid in enumerate(site.uids()) if uid == "long"]
    assert [len(row["semantic"]) for row in long] == lengths
    for name, rate in (("semantic", 50), ("codec", 75)):
        joined = np.concatenate([row[name] for row in long])
        assert np.array_equal(joined.ravel(), TRACKS["long"][name][: len(joined)].ravel())
        for number, row in enumerate(rows):
            assert len(row[name]) / rate == pytest.approx(
                rows.meta(number)["end_s"] - rows.meta(number)["start_s"], abs=0.03
            )


def test_each_stream_is_padded_apart_and_outlasts_a_takedown(site):
    bundle(site, TRACKS, BARK, row_frames=151).build()
    site.run("takedown", "long", "-j", 1)
    batch = site.open().batch([0])
    assert (batch["semantic"].shape, batch["codec"].shape) == ((1, 151, 1), (1, 227, 2))
    assert (batch["semantic_lengths"].tolist(), batch["codec_mask"].sum()) == ([60], 90)
    assert np.array_equal(batch["codec"][0, :90], TRACKS["short"]["codec"])
    assert (batch["codec"][0, 90:] == 2000).all()
    assert site.open(pad_to="longest").batch([0])["codec"].shape == (1, 90, 2)


def test_what_needs_one_rate_says_so(site):
    one_rate = [{key: value for key, value in stream.items() if key != "rate_hz"} for stream in BARK]
    assert "give each stream its `rate_hz`" in bundle(site, TRACKS, one_rate, rate_hz=50).run("build", code=1).err
    assert "only some streams" in bundle(site, TRACKS, [BARK[0], one_rate[1]]).run("build", code=2).err
    assert "no stream has" in bundle(site, TRACKS, BARK, rate_hz=25).run("build", code=2).err
    assert "Rename that stream" in bundle(site, {}, [BARK[0] | {"name": "text"}, BARK[1]]).run("build", code=2).err
    bundle(site, TRACKS, BARK).build()
    with pytest.raises(PrepError, match="`delays` needs streams of one rate, and semantic has 50 Hz, codec has 75 Hz"):
        site.open(delays=True)
    for option in ("end_frame", "audio_offset"):
        with pytest.raises(PrepError, match=f"`{option}` needs streams of one rate"):
            site.open(**{option: 1})
    assert "needs streams of one rate" in site.run("export", "music", site.folder / "out", code=2).err


RATES = st.sampled_from([6.25, 12.5, 25, 49.9, 50, 75, 86.1328125])


@given(RATES, RATES, st.integers(0, 10**6), st.integers(1, 10**4))
def test_a_span_fits_its_padding_at_any_rate(rate, other, start, frames):
    assert frame_at(start + frames, rate, other) - frame_at(start, rate, other) <= most_frames(frames, rate, other)

import numpy as np
import pytest

from prep_assets_tests.support.site import Site, track

_LOWEST_LIMITS = {
    "loading.stored._SMALL_ROWS": 0,
    "loading.stored._FEW_ROWS": 0,
    "loading.metadata._DECODED_BYTES": 0,
    "loading.metadata._REPEATS": 0,
    "loading.index._BATCH_ROWS": 7,
    "loading.files._MAX_MAPPINGS": 2,
    "loading.files._RECENT_FILES": 1,
    "loading.metadata_table._BATCH_ROWS": 1,
    "kinds.tokens.context._PART_ROWS": 3,
}


@pytest.fixture
def lower_limits(monkeypatch):
    """Call this to make a few rows go the way that millions do. Building millions would take minutes."""

    def lower(but=()):
        for name, value in _LOWEST_LIMITS.items():
            if not name.endswith(but):
                monkeypatch.setattr(f"prep_assets.{name}", value)

    return lower


@pytest.fixture(scope="session")
def mixed(tmp_path_factory):
    """61 rows of uneven length in 6 shards: 41 `songs`, and 20 `covers` with metadata to filter on."""
    site, rng = Site(tmp_path_factory.mktemp("mixed")), np.random.default_rng(0)
    for bundle, sizes in {"songs": (11, 10, 10, 10), "covers": (12, 8)}.items():
        site.tokens(parts=0, bundle=bundle, task="music")
        for part, size in enumerate(sizes):
            uids = [f"{bundle}-{part}-{n:02d}" for n in range(size)]
            site.land(part, {uid: track(uid, int(rng.integers(25, 300))) for uid in uids}, bundle)
    for number, uid in enumerate(list(site.records["covers"])):
        fields = {"lang": ("en-US", "ja")[number % 2], "tags": ["rock", f"t{number}"], "text": f"verse {number}"}
        site.describe({uid: {**fields, "audio_quality": {"score": number / 20}}}, "covers")
    site.build()
    return site


@pytest.fixture(scope="session")
def many(tmp_path_factory):
    """Over 11,000 rows with text, of 40 tracks by 4 artists: enough for a reader to use its cache."""
    site, rng = Site(tmp_path_factory.mktemp("many")).tokens(parts=0), np.random.default_rng(0)
    segments = [{"start_s": 0, "end_s": end, "text": "la" * int(end)} for end in rng.uniform(1, 12, 12_000).tolist()]
    site.land(0, {f"t{n}": track(f"t{n}", 300) for n in range(40)})
    for n in range(40):
        site.records["songs"][f"t{n}"] |= {"text_segments": segments[n::40], "artist": f"a{n % 4}", "parent_id": "t0"}
    site.describe({})
    site.settings["datasets"]["music"].pop("export")
    site.build()
    return site

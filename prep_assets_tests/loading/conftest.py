import numpy as np
import pytest

from prep_assets_tests.support.site import Site, track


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

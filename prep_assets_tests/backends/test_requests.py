"""What a build asks of S3. `docs/performance.md` works out its costs from these counts."""

from collections import Counter

import pytest

from prep_assets.backends import Locator
from prep_assets_tests.support.proxy import proxied
from prep_assets_tests.support.site import Site


@pytest.mark.servers
def test_each_archive_is_fetched_once_and_a_part_costs_few_requests(s3_url, s3_endpoint, tmp_path, monkeypatch):
    counts = []
    for parts in (2, 3):
        monkeypatch.setenv("AWS_ENDPOINT_URL", s3_endpoint)
        site = Site(tmp_path / str(parts), Locator()(s3_url) / str(parts)).tokens(parts)
        del site.settings["datasets"]["music"]["export"]
        with proxied(s3_endpoint) as proxy:
            monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.endpoint)
            site.build()
        assert list(Counter(path for _, path in proxy.requests if path.endswith(".npz")).values()) == [1] * 2 * parts
        counts.append(Counter(method for method, _ in proxy.requests))
    assert counts[1] - counts[0] == {"GET": 8, "HEAD": 1, "PUT": 7}

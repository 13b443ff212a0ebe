import pytest

from prep_assets_tests.support.browse import browsing, episodes


@pytest.fixture
def client(site):
    """Of a server that starts before the test has built anything."""
    with browsing(site) as client:
        yield client


@pytest.fixture
def show(site, client):
    episodes(site)
    return client

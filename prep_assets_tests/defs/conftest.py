import shutil

import pytest

from prep_assets_tests.support.instance import Instance
from prep_assets_tests.support.site import Site


@pytest.fixture(scope="session")
def empty_home(tmp_path_factory):
    """Creating Dagster's databases takes longer than most tests do."""
    site = Site(tmp_path_factory.mktemp("empty"))
    Instance(site).dagster.dispose()
    return site.folder / ".dagster"


@pytest.fixture
def site(site, empty_home):
    shutil.copytree(empty_home, site.folder / ".dagster")
    return site


@pytest.fixture
def instance(site, monkeypatch):
    """The Dagster instance of `site`, whose files count as landed at once and are looked at on every tick."""
    monkeypatch.setattr("prep_assets.defs.reconcile._REST", 0)
    site.settings["settle_s"] = 0
    opened = Instance(site)
    yield opened  # Not entered: definitions that load within an instance give it their first partitions.
    opened.dagster.dispose()

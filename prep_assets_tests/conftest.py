import gc
import os
import secrets
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from prep_assets.backends import Locator
from prep_assets_tests.support.bucket import served_bucket
from prep_assets_tests.support.servers import seaweedfs
from prep_assets_tests.support.site import Site
from prep_assets_tests.support.startup import STARTUP

for name in [name for name in os.environ if name.startswith(("AWS_", "DAGSTER_", "PREP_ASSETS_CONFIG"))]:
    del os.environ[name]
os.environ.update(
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing-secret",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    AWS_EC2_METADATA_DISABLED="true",
    DAGSTER_DISABLE_TELEMETRY="1",
    PREP_ASSETS_RETRY_S="0",
    # By default the idle threads of OpenMP and BLAS spin, on cores that other tests need.
    OMP_WAIT_POLICY="PASSIVE",
    OPENBLAS_THREAD_TIMEOUT="4",
)
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(STARTUP), os.environ.get("PYTHONPATH")]))

# A job in the background ignores SIGINT. Dagster would copy that to SIGTERM, and later processes would inherit both.
signal.signal(signal.SIGINT, signal.default_int_handler)

MEMORY, LEAST_MEMORY_BYTES = "/dev/shm", 8 << 30

HF_HOME = os.environ.get("HF_HOME") or Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "huggingface")
"""Taken before each test gets a cache of its own, so that the models are downloaded once."""

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    """Keep the tests' files in memory where there is room, which spares every fsync. `--basetemp` overrides this."""
    if config.option.basetemp or not os.access(MEMORY, os.W_OK):
        return
    if shutil.disk_usage(MEMORY).free >= LEAST_MEMORY_BYTES and not os.statvfs(MEMORY).f_flag & os.ST_NOEXEC:
        folder = config.option.basetemp = tempfile.mkdtemp(prefix="pytest-", dir=MEMORY)
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Hide what the test modules import from the garbage collector, which would walk through it all every few tests."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(700)  # Undoes `sitecustomize`: the tests call the library as a user's process would.
        gc.enable()


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Start with the tests that ask for the most time, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: -item.get_closest_marker("timeout", pytest.mark.timeout(0)).args[0])


@pytest.fixture
def tmp_path(tmp_path, request):
    """Pytest's own folder, or one on a real disk for a test marked `disk`."""
    if not request.node.get_closest_marker("disk"):
        yield tmp_path
        return
    with tempfile.TemporaryDirectory(prefix="pytest-", dir="/var/tmp") as folder:
        yield Path(folder).resolve()


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def hub_cache(monkeypatch):
    monkeypatch.setenv("HF_HOME", str(HF_HOME))


@pytest.fixture(scope="session")
def s3_endpoint(tmp_path_factory):
    with seaweedfs(tmp_path_factory.mktemp("seaweedfs")) as endpoint:
        yield endpoint


@pytest.fixture
def s3_url(s3_endpoint, monkeypatch):
    """An empty prefix on a real S3 server, which the AWS_* variables now point to."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_endpoint)
    return f"s3://tests/{secrets.token_hex(6)}"


@pytest.fixture
def bucket(monkeypatch):
    """An S3 server in memory that can be given policies and faults, which the AWS_* variables now point to."""
    with served_bucket() as bucket:
        monkeypatch.setenv("AWS_ENDPOINT_URL", bucket.endpoint)
        yield bucket


@pytest.fixture(params=["disk", pytest.param("s3", marks=pytest.mark.servers)])
def root(request, tmp_path):
    """An empty folder, on each back end in turn."""
    return Locator()(tmp_path / "root" if request.param == "disk" else request.getfixturevalue("s3_url"))


@pytest.fixture
def site(tmp_path):
    """A project with everything on disk."""
    return Site(tmp_path / "site")


@pytest.fixture
def any_site(root, tmp_path):
    """A project whose sources, store and export are on each back end in turn."""
    return Site(tmp_path / "site", root if root.remote else None)


@pytest.fixture
def real_data():
    if not (folder := os.environ.get("PREP_ASSETS_REAL_DATA")):
        pytest.skip("PREP_ASSETS_REAL_DATA does not name the folder of public sample files")
    return Path(folder).absolute()

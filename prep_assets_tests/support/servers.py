"""Real servers on 127.0.0.1, for as long as a test or a benchmark needs them."""

import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path

import boto3
from botocore.config import Config

TOOLS = Path(__file__).parents[2] / ".tools" / "bin"


def free_ports(count):
    """Ports of this pytest worker's own range. One that the system picks may be taken before a server binds it."""
    first = 10_000 + 500 * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")) % 40)
    return list(islice(filter(_is_free, random.SystemRandom().sample(range(first, first + 400), 400)), count))


def _is_free(port):
    with suppress(OSError), socket.socket() as probe:
        probe.bind(("127.0.0.1", port))
        return True


def wait_for(condition, what, seconds=60, errors=()):
    """Poll until `condition` gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(*errors):
            if found := condition():
                return found
        time.sleep(0.2)
    raise TimeoutError(f"waited {seconds} s for {what}")


@contextmanager
def running(command, log, **options):
    """A process in a group of its own, which ends with the block."""
    with open(log, "wb") as output:
        process = subprocess.Popen(
            list(map(str, command)), stdout=output, stderr=subprocess.STDOUT, start_new_session=True, **options
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def seaweedfs(folder):
    """An S3 endpoint with the bucket `tests`. It takes its credentials from the AWS_* variables."""
    weed = shutil.which("weed", path=os.pathsep.join([str(TOOLS), os.environ["PATH"]]))
    assert weed, "SeaweedFS is not installed: see docs/development.md"
    services = [f"{name}.port{grpc}" for name in ("s3", "master", "volume", "filer") for grpc in ("", ".grpc")]
    ports = free_ports(len(services))
    command = [
        *(weed, "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3", "-s3.port.iceberg=0"),
        *("-master.volumeSizeLimitMB=1024", "-volume.max=50", "-master.telemetry=false"),
        *(f"-{service}={port}" for service, port in zip(services, ports, strict=True)),
    ]
    endpoint = f"http://127.0.0.1:{ports[0]}"
    with running(command, Path(folder) / "weed.log", cwd=folder):
        client = boto3.client("s3", endpoint_url=endpoint, config=Config(retries={"total_max_attempts": 1}))
        wait_for(lambda: client.create_bucket(Bucket="tests"), "SeaweedFS to start", 120, [Exception])
        for key in ("ready", "steady"):  # Its first writes wait for it to make its volumes.
            wait_for(partial(client.put_object, Bucket="tests", Key=key, Body=b"1"), "a volume", 120, [Exception])
        yield endpoint


@contextmanager
def redis(folder):
    (port,) = free_ports(1)
    command = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", folder]
    with running(command, Path(folder) / "redis.log"):
        wait_for(lambda: socket.create_connection(("127.0.0.1", port)).close() or True, "Redis", errors=[OSError])
        yield f"redis://127.0.0.1:{port}"


@contextmanager
def postgres(folder):
    """The URL of an empty database. Postgres will not run as root, so its files lie where its own user can reach."""
    initdb = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=shutil.which("initdb"))
    assert initdb, "Postgres is not installed: see docs/development.md"
    programs, (port,) = Path(initdb).parent, free_ports(1)
    with tempfile.TemporaryDirectory() as data:
        as_owner = {"cwd": data, "user": "postgres" if os.getuid() == 0 else None}
        shutil.chown(data, as_owner["user"] or os.getuid())
        subprocess.run(
            [initdb, "-U", "dagster", "-A", "trust", "-N", data], check=True, capture_output=True, **as_owner
        )
        command = [programs / "postgres", "-D", data, "-h", "127.0.0.1", "-p", port, "-k", data, "-F"]
        command += ["-c", "timezone=America/Los_Angeles"]  # A time that is read without its zone is then hours off.
        with running(command, Path(folder) / "postgres.log", **as_owner) as server:
            ready = [programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port)]
            wait_for(lambda: not subprocess.run(ready).returncode, "Postgres")
            try:
                yield f"postgresql+psycopg2://dagster@127.0.0.1:{port}/postgres"
            finally:
                server.send_signal(signal.SIGQUIT)  # Its children have groups of their own, and only it can end them.
                server.wait()

"""Real servers on 127.0.0.1, for as long as a test or a benchmark needs them."""

import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import boto3
from botocore.config import Config

TOOLS = Path(__file__).parents[2] / ".tools" / "bin"


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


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

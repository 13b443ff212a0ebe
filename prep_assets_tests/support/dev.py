"""`prep-assets dev` and other servers that start processes of their own, and the GraphQL that the UI speaks."""

import json
import sys
import urllib.request
from contextlib import contextmanager, suppress

import psutil

from prep_assets_tests.support.servers import free_ports, running, wait_for

PREP = (sys.executable, "-m", "prep_assets")


def kill_tree(pid):
    """Kill a process that a test started, and all below it, including those that left its group."""
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        root.suspend()
        for process in (*root.children(recursive=True), root):
            with suppress(psutil.NoSuchProcess):
                process.kill()


@contextmanager
def service(command, log, **options):
    with running(command, log, **options) as process:
        try:
            yield process
        except BaseException:
            print(f"The end of {log.name}:\n{log.read_text(errors='replace')[-4000:]}")
            raise
        finally:
            kill_tree(process.pid)


class Webserver:
    def __init__(self, port, process):
        self.url, self.process = f"http://127.0.0.1:{port}", process
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def query(self, text, **variables):
        body = json.dumps({"query": text, "variables": variables}).encode()
        request = urllib.request.Request(f"{self.url}/graphql", body, {"Content-Type": "application/json"})
        with self._opener.open(request, timeout=120) as reply:
            answer = json.load(reply)
        assert "errors" not in answer, answer
        return answer["data"]

    def assets(self):
        return {
            "/".join(node["assetKey"]["path"]) for node in self.query("{assetNodes {assetKey {path}}}")["assetNodes"]
        }


@contextmanager
def webserver(command, log, **options):
    """A command that takes `--port`, once its UI shows some assets."""
    (port,) = free_ports(1)
    with service([*command, "--port", port], log, **options) as process:
        server = Webserver(port, process)
        wait_for(lambda: process.poll() is not None or server.assets(), "Dagster's UI", 300, [OSError])
        assert process.poll() is None
        yield server


def dev(config):
    return webserver([*PREP, "dev", "-c", config], config.with_name("dev.log"))

"""Serves the page on 127.0.0.1, to this machine's own browser and to no web site that it has open."""

import os
import re
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from importlib.resources import files
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from prep_assets.browse.api import QUESTIONS, Api
from prep_assets.browse.jobs import UnfinishedError
from prep_assets.config.project import Project
from prep_assets.errors import ConfigError, MissingError, as_prep_error
from prep_assets.inputs.json import dumps

HOST = "127.0.0.1"

_LOCAL_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:[0-9]+)?", re.IGNORECASE)  # A tunnel may change the port.
_VIEWS = ("", "rows", "fields", "drops", "recording", "releases")
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    "Cache-Control": "no-store",  # A takedown must show at once.
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; media-src blob:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_SPARE_PORTS = 20


def listen_at(port: int, *, or_next: bool = False, option: str = "--port") -> socket.socket:
    """Take a port, or if `or_next` the first that is free from there on. `option` is how the user would choose."""
    for each in range(port, port + _SPARE_PORTS) if or_next else ():
        with suppress(OSError, OverflowError):
            return socket.create_server((HOST, each))
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        raise ConfigError(f"Port {port}: {os.strerror(error.errno or 0)}. Choose another with {option}.") from error


@contextmanager
def serve(project: Callable[[], Project], listener: socket.socket, codec: str | None = None) -> Iterator[str]:
    """Answer in the background, and yield the page's URL. `codec` says where the releases' codec is now."""
    with listener, Api(project, codec) as api:
        config = uvicorn.Config(
            _application(api), loop="asyncio", ws="none", lifespan="off", log_config=None, access_log=False
        )
        server, url = uvicorn.Server(config), f"http://{HOST}:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()


def _application(api: Api) -> Starlette:
    static = {file.name: file for file in files(__package__).joinpath("static").iterdir()}
    pages = {f"static/{name}": name for name in static} | dict.fromkeys(_VIEWS, "index.html")

    def respond(request: Request) -> Response:
        path = request.path_params["path"]
        folder, _, question = path.partition("/")
        if not _LOCAL_HOST.fullmatch(request.headers.get("Host", "")):  # A web site can point its own name here.
            return _json(HTTPStatus.FORBIDDEN, {"error": f"The page is served only as {HOST} or localhost."})
        if path in pages:
            media_type = _TYPES[pages[path].rpartition(".")[2]]
            return Response(static[pages[path]].read_bytes(), headers=_HEADERS, media_type=media_type)
        if folder == "api" and question in QUESTIONS:
            return _answer(api, question, request)
        return _json(HTTPStatus.NOT_FOUND, {"error": "There is no such page. Start at /."})

    return Starlette(routes=[Route("/{path:path}", respond, methods=["GET"])])


def _answer(api: Api, question: str, request: Request) -> Response:
    try:
        found = api.answer(question, request.query_params)
    except UnfinishedError as unfinished:
        return _json(HTTPStatus.ACCEPTED, {"done": unfinished.done, "total": unfinished.total})
    except MissingError as error:
        return _json(HTTPStatus.NOT_FOUND, {"error": str(error)})
    except ConfigError as error:
        return _json(HTTPStatus.BAD_REQUEST, {"error": str(error)})
    except Exception as error:
        return _json(HTTPStatus.INTERNAL_SERVER_ERROR, {"error": str(as_prep_error(error))})
    if isinstance(found, bytes):
        return Response(found, headers=_HEADERS, media_type="audio/wav")
    return _json(HTTPStatus.OK, found)


def _json(status: HTTPStatus, value: Any) -> Response:
    return Response(dumps(value), status, _HEADERS, "application/json")

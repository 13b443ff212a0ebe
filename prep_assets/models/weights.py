"""Finds a model's weights on the hub, in a folder or in its makers' package, and holds them at one revision.

A branch moves, and any program on the machine can move the hub cache's copy of it. So the commit that a project first
finds is written beside its `prep.yaml`, and the hub is then asked only for files that the cache lacks.
"""

import hashlib
import json
import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from prep_assets.backends.local import LocalLocation
from prep_assets.errors import ConfigError, StorageError, needs_extra
from prep_assets.store.hashing import stream_digest

CONFIG, WEIGHTS = "config.json", "model.safetensors"
HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
LOCK_FILE = "codecs.lock"
_COMMIT = re.compile(r"[0-9a-f]{40}")


def pinned_commit(model: str, revision: str | None, project: Path) -> str:
    """Return the commit that `revision` stands for in a project. The first time, the model's config is downloaded."""
    if revision and _COMMIT.fullmatch(revision):
        return revision
    lock, key = project / LOCK_FILE, f"{model}@{revision or 'main'}"
    if key not in _read(lock):
        commit = download(model, CONFIG, revision).parent.name
        try:
            _add(lock, key, commit)
        except OSError as error:
            raise ConfigError(
                f"{lock} cannot be written: {error.strerror}. Give {model} `revision: {commit}` instead."
            ) from error
    return _read(lock)[key]


def download(model: str, name: str, revision: str | None) -> Path:
    """Return a model's file in the hub cache. If it is there and `revision` is a commit, no request is made."""
    with needs_extra("codec"):
        from huggingface_hub import hf_hub_download

    with _asking_for(name, model, revision):
        return Path(hf_hub_download(model, name, revision=revision))


def download_all(model: str, patterns: Sequence[str], revision: str) -> Path:
    """Return the folder of the hub cache that has those of a model's files which match."""
    from huggingface_hub import snapshot_download

    with _asking_for("the weights", model, revision):
        return Path(snapshot_download(model, revision=revision, allow_patterns=list(patterns)))


@contextmanager
def _asking_for(name: str, model: str, revision: str | None) -> Iterator[None]:
    from huggingface_hub.errors import LocalEntryNotFoundError

    try:
        yield
    except LocalEntryNotFoundError as error:
        raise StorageError(
            f"The hub did not give {name} of {model}, and it is not in the cache. "
            "Check the name and the connection, or give `model` a folder."
        ) from error
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise ConfigError(
            f"{name} of {model} at {revision or 'main'} cannot be downloaded: {cause}",
            "Check `model` and `revision`, and set HF_TOKEN if the model is private or gated.",
        ) from error


def saved_digest(path: Path) -> str:
    """Hash a file of a model that was saved to a folder."""
    if not path.is_file():
        raise ConfigError(f"{path.parent} has no {path.name}. Write the model there with `save_pretrained`.")
    status = path.stat()
    return _digest_version(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(64)
def _digest_version(path: Path, *version: int) -> str:
    with LocalLocation(str(path.absolute())).open() as file:
        return stream_digest(path.name, file)


class Packaged(NamedTuple):
    """Weights that come in their makers' package, which is never imported."""

    package: str
    file: str

    @property
    def path(self) -> Path:
        with needs_extra("speech"):
            spec = find_spec(self.package)
            if not (spec and spec.submodule_search_locations):
                raise ModuleNotFoundError(name=self.package)
        path = Path(spec.submodule_search_locations[0], self.file)
        if not path.is_file():
            raise ConfigError(f"{path} is missing. Install the 'speech' extra again: it names the version that has it.")
        return path

    def pinned(self, project: Path) -> str:
        """Return the hash of the weights, which must be the one that the project first found."""
        lock, key, found = project / LOCK_FILE, f"{self.package}/{self.file}", _sha1(self.path)
        if key not in _read(lock):
            with suppress(OSError):  # In a folder that is read-only, the extra's own pin must do.
                _add(lock, key, found)
        if _read(lock).get(key, found) != found:
            raise ConfigError(
                f"{self.path} is not the file that {lock} names. Install the version of {self.package} that the "
                f"project began with, or delete the line of {key} to label everything again with this one."
            )
        return found


@cache
def _sha1(path: Path) -> str:
    return hashlib.sha1(path.read_bytes(), usedforsecurity=False).hexdigest()


def _add(lock: Path, key: str, revision: str) -> None:
    draft = lock.with_name(f".{LOCK_FILE}.{uuid.uuid4().hex}")
    draft.write_text(json.dumps({key: revision} | _read(lock), indent=2, sort_keys=True) + "\n")
    draft.replace(lock)


def _read(lock: Path) -> dict[str, str]:
    try:
        pins: dict[str, str] = json.loads(lock.read_bytes()) if lock.exists() else {}
        if all(_COMMIT.fullmatch(commit) for commit in pins.values()):
            return pins
    except (ValueError, TypeError, AttributeError):
        pass
    raise ConfigError(f"{lock} does not map models to commits. Restore it, or delete it to take the hub's newest.")

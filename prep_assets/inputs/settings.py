"""Validates settings, with errors that name the key and its line, and imports the code that settings name."""

import pkgutil
import re
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from prep_assets.errors import ConfigError, suggest

M = TypeVar("M", bound=BaseModel)
KeyPath = tuple[str | int, ...]


class Settings(BaseModel):
    """The pydantic base class for a section of `prep.yaml`. It is frozen, and an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)


@dataclass(frozen=True)
class Origin:
    """Where settings came from: a file or a call, and the line of each key where there are lines."""

    name: str
    lines: Mapping[KeyPath, int] = field(default_factory=dict)

    def error(self, path: KeyPath, cause: str) -> ConfigError:
        """Make an error that points at the key at `path`, or at the nearest key above it."""
        known = next((path[:n] for n in range(len(path), 0, -1) if path[:n] in self.lines), None)
        where = f"{self.name}, line {self.lines[known]}" if known else self.name
        if path:
            where += f": {'.'.join(map(str, path))}"
        return ConfigError(f"{where}: {cause}")


def validate(model: type[M], value: Any, origin: Origin, path: KeyPath = ()) -> M:
    """Return `value` as a `model`, or raise one `ConfigError` that lists every mistake."""
    try:
        return model.model_validate(value)
    except ValidationError as invalid:
        errors: dict[KeyPath, ConfigError] = {}
        for problem in sorted(invalid.errors(), key=lambda problem: problem["type"] != "extra_forbidden"):
            inner = _keys(problem["loc"])
            if problem["type"] == "extra_forbidden":
                inner = (*_keys(problem["loc"][:-1]), problem["loc"][-1])
                cause = f"unknown key. {suggest(str(inner[-1]), _model_at(model, inner[:-1]).model_fields)}"
            elif problem["type"] == "missing":
                cause = "this key is required."
            elif problem["type"] == "value_error":
                cause = f"{problem['ctx']['error']}."
            elif problem["type"] == "default_factory_not_called" or any(key[: len(inner)] == inner for key in errors):
                continue
            else:
                wanted = problem["msg"].replace("Input ", "it ").replace("tuple", "list")
                cause = f"{wanted}, not {problem['input']!r:.80}."
            errors.setdefault(inner, origin.error((*path, *inner), cause))
        raise ConfigError(*map(str, errors.values())) from None


def _keys(steps: KeyPath) -> KeyPath:
    """Remove from an error's path the steps that name a branch of a union. The user wrote no such keys."""
    return tuple(step for step in steps if not re.search(r"\[|^constrained-", str(step)))


def _model_at(model: type[BaseModel], path: KeyPath) -> type[BaseModel]:
    """Find the model that a path leads to. Steps through a list or a mapping are passed over."""
    skip = False
    for step in path:
        if skip or not (field := model.model_fields.get(str(step))):
            skip = False
            continue
        pending = [field.annotation]
        while pending:
            annotation = pending.pop()
            if isinstance(annotation, type) and issubclass(annotation, BaseModel):
                model, skip = annotation, annotation is not field.annotation
                break
            pending += get_args(annotation)
    return model


def names_object(name: str) -> bool:
    """Say whether a setting is written as `module:attribute`."""
    return re.fullmatch(r"[\w.]+:[\w.]+", name) is not None


def class_attributes(model: type[M], found: object, name: str) -> M:
    """Check the attributes of the user's class `name` against the fields of `model`."""
    given = {key: getattr(found, key) for key in model.model_fields if hasattr(found, key)}
    return validate(model, given, Origin(f"The class attributes of {name}"))


def import_object(name: str, folder: Path) -> Any:
    """Import `module:attribute`. The module is installed, or is in `folder`, which only this call searches."""
    is_added = str(folder) not in sys.path
    if is_added:
        sys.path.append(str(folder))
    try:
        with redirect_stdout(sys.stderr):
            return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(f"{name} cannot be imported: {error}. Install it, or put it in {folder}.") from error
    except Exception as error:
        raise ConfigError(f"{name} cannot be imported: {type(error).__name__}: {error}. Correct its module.") from error
    finally:
        if is_added:
            sys.path.remove(str(folder))

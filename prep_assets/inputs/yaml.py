"""Reads settings from YAML 1.2, with the line of every key so that errors can point at it, and writes YAML."""

import io
import re
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from prep_assets.errors import ConfigError, CorruptError
from prep_assets.inputs.settings import KeyPath, Origin
from prep_assets.inputs.text import read_text

MAX_VALUES = 1_000_000

_REMEDIES = {
    "'\\t'": "Indent with spaces",
    "alias": 'Put "quotes" around a value that starts with *',
    "'`'": "Remove the Markdown fence",
}
_NO_BREAK_SPACE = re.compile(r"(?m)(^ *|[:,-] *)\xa0")  # YAML would take it for part of a key or value.
# `007` and `2024-01-31` name parts, bundles and ids. As a number, `.nan` would pass for a limit that nothing exceeds.
_STAYS_TEXT = re.compile(r"[-+]?0\w+|\d{4}-\d\d?-\d.*|=|[-+]?\.(inf|nan)", re.IGNORECASE)
_STRING = "tag:yaml.org,2002:str"
_OLD_VERSION_HEADER = re.compile(r"\A%YAML 1\.1\n---\s")


def read_yaml(data: bytes, name: str) -> tuple[dict[str, Any], Origin]:
    """Parse a mapping of settings. Keys, dates and numbers with a leading zero stay text."""
    lines: dict[KeyPath, int] = {}
    yaml = _new_yaml()
    try:
        text = read_text(data, name)
        if found := _NO_BREAK_SPACE.search(text):
            line = text.count("\n", 0, found.end()) + 1
            raise ConfigError(f"{name}, line {line} has a no-break space (U+00A0). Replace it with a plain space.")
        node = yaml.compose(text)
        _visit(node, (), lines)
        value = node and yaml.constructor.construct_document(node)
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        remedy = next((remedy for sign, remedy in _REMEDIES.items() if sign in str(error)), "Correct the YAML")
        raise ConfigError(f"{name}, line {line}: {error.problem}. {remedy}.") from error
    except RecursionError as error:
        raise ConfigError(f"{name} nests too deeply, or expands to over {MAX_VALUES:,} values.") from error
    except (YAMLError, CorruptError, ValueError, TypeError, KeyError, AssertionError) as error:
        raise ConfigError(f"{name} cannot be read as YAML: {error}") from error
    if not isinstance(value, dict):
        raise ConfigError(f"{name} holds no settings. Run `prep-assets init` for an example.")
    return value, Origin(name, lines)


def dump_yaml(values: dict[str, Any], *, one_line: bool = False) -> str:
    """Write a mapping that means the same in YAML 1.2 and in YAML 1.1, which Dagster and Hugging Face read.

    The rules of 1.1 quote the most: without quotes, `no` is false there and `1:3` is 63.
    """
    yaml, text = _new_yaml(), io.StringIO()
    yaml.version, yaml.default_flow_style = (1, 1), one_line
    yaml.dump(values, text)
    return _OLD_VERSION_HEADER.sub("", text.getvalue())


def with_entries(data: bytes, name: str, entries: dict[str, Any]) -> str:
    """Add entries to a mapping that `read_yaml` accepts. Its own values keep their spelling, and so their meaning."""
    yaml, text = _new_yaml(), io.StringIO()
    mapping = yaml.compose(read_text(data, name))
    mapping.value += _new_yaml().compose(dump_yaml(entries)).value
    yaml.serialize(mapping, text)
    return text.getvalue()


def _new_yaml() -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = False
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.width = 1 << 20
    return yaml


def _visit(node: Node | None, path: KeyPath, lines: dict[KeyPath, int]) -> None:
    """Record the line of everything below `node`, with aliases expanded, and tag what must stay text."""
    if len(lines) > MAX_VALUES:
        raise RecursionError
    if isinstance(node, ScalarNode) and _STAYS_TEXT.fullmatch(node.value):
        node.tag = _STRING
    elif isinstance(node, SequenceNode):
        for index, item in enumerate(node.value):
            lines[(*path, index)] = item.start_mark.line + 1
            _visit(item, (*path, index), lines)
    elif isinstance(node, MappingNode):
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise MarkedYAMLError(problem="a key must be text", problem_mark=key.start_mark)
            if (*path, key.value) in lines:  # ruamel.yaml does not check a mapping that has `<<`.
                raise MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
            if key.value != "<<":
                key.tag = _STRING
            lines[(*path, key.value)] = key.start_mark.line + 1
            _visit(value, (*path, key.value), lines)

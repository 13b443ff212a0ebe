"""YAML as people mean it, with the line of every key so that errors can point at it."""

import re
from dataclasses import dataclass
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError

from prep_assets.errors import ConfigError, CorruptError, suggest
from prep_assets.inputs.text import read_text

M = TypeVar("M", bound=BaseModel)
KeyPath = tuple[str | int, ...]

MAX_VALUES = 1_000_000

_REMEDIES = {
    "'\\t'": "Indent with spaces",
    "alias": 'Put "quotes" around a value that starts with *',
    "'`'": "Remove the Markdown fence",
}
_PASTED_SPACES = re.compile(r"(?m)^[ \xa0]+|(?<=[:,-])\xa0")


class _Loader(yaml.SafeLoader):
    """Resolves plain words as YAML 1.2 does: `no` is Norwegian, `010` is not eight, and `1:30` is not ninety."""

    yaml_implicit_resolvers: dict[Any, Any] = {}

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
                key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]{0,30})",
    "float": r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?",
    "merge": "<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None)


@dataclass(frozen=True)
class YamlFile:
    name: str
    value: dict[str, Any]
    lines: dict[KeyPath, int]

    @classmethod
    def parse(cls, data: bytes, name: str) -> "YamlFile":
        lines: dict[KeyPath, int] = {}
        try:
            loader = _Loader(_PASTED_SPACES.sub(lambda found: " " * len(found[0]), read_text(data, name)))
            node = loader.get_single_node()
            _note_lines(node, (), lines, iter(range(MAX_VALUES)))
            value = node and loader.construct_document(node)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            remedy = next((told for sign, told in _REMEDIES.items() if sign in str(error)), "Correct the YAML")
            raise ConfigError(f"{name}, line {line}: {error.problem}. {remedy}.") from error
        except (RecursionError, StopIteration) as error:
            raise ConfigError(f"{name} nests too deeply, or expands to over {MAX_VALUES:,} values.") from error
        except (yaml.YAMLError, CorruptError, ValueError) as error:
            raise ConfigError(f"{name} cannot be read as YAML: {error}") from error
        if not isinstance(value, dict):
            raise ConfigError(f"{name} holds no settings. Run `prep-assets init` for an example.")
        return cls(name, value, lines)

    def error(self, path: KeyPath, cause: str) -> ConfigError:
        known = next((path[:n] for n in range(len(path), 0, -1) if path[:n] in self.lines), None)
        where = f"{self.name}, line {self.lines[known]}" if known else self.name
        return ConfigError(f"{where}: {'.'.join(map(str, path))}{': ' * bool(path)}{cause}")

    def validate(self, model: type[M], value: Any, path: KeyPath = ()) -> M:
        try:
            return model.model_validate(value)
        except ValidationError as invalid:
            told: dict[KeyPath, ConfigError] = {}
            for problem in sorted(invalid.errors(), key=lambda problem: problem["type"] != "extra_forbidden"):
                # Pydantic adds the branches of a union to the path, and may report a list twice.
                inner = tuple(step for step in problem["loc"] if not re.search(r"\[|^constrained-", str(step)))
                if problem["type"] == "extra_forbidden":
                    cause = f"unknown key. {suggest(str(inner[-1]), _model_at(model, inner[:-1]).model_fields)}"
                elif problem["type"] == "missing":
                    cause = "this key is required."
                elif problem["type"] == "value_error":
                    cause = f"{problem['ctx']['error']}."
                elif problem["type"] == "default_factory_not_called" or any(key[: len(inner)] == inner for key in told):
                    continue
                else:
                    wanted = problem["msg"].replace("Input ", "it ").replace("tuple", "list")
                    cause = f"{wanted}, not {problem['input']!r:.80}."
                told.setdefault(inner, self.error((*path, *inner), cause))
            raise ConfigError("\n".join(map(str, told.values()))) from None


def _note_lines(node: yaml.Node | None, path: KeyPath, lines: dict[KeyPath, int], budget: Any) -> None:
    children: list[tuple[str | int, yaml.Node, yaml.Node]] = []
    if isinstance(node, yaml.MappingNode):
        children = [(key.value, key, value) for key, value in node.value if isinstance(key, yaml.ScalarNode)]
    elif isinstance(node, yaml.SequenceNode):
        children = [(index, item, item) for index, item in enumerate(node.value)]
    for step, start, value in children:
        next(budget)
        lines[(*path, step)] = start.start_mark.line + 1
        _note_lines(value, (*path, step), lines, budget)


def _model_at(model: type[BaseModel], path: KeyPath) -> type[BaseModel]:
    """The model that a path leads to. Steps through a list or a mapping are passed over."""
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

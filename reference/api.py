"""The page of the Python interface, from docstrings in Google's style.

A member is left out if it has no docstring, or one that starts with "Internal".
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import griffe
from griffe import DocstringSectionKind as Kind

from reference.markdown import code, link, page, table
from reference.source import docstring_of, find


class Module(NamedTuple):
    """A second-level section of the page."""

    path: str
    text: str
    has_examples: bool = True
    """Whether each name has an example that runs in the demo project. Otherwise examples are fragments."""
    heading: str = ""
    """Given where the section is about one class that is never imported, which `path` then names."""


MODULES = (
    Module("prep_assets", "Open a dataset, and catch its errors."),
    Module("prep_assets.loading", "Read rows, and sample them into batches. It needs neither torch nor Dagster."),
    Module("prep_assets.loading.torch", "Load batches as tensors. It needs the `torch` extra."),
    Module("prep_assets.loading.lightning", "Train with Lightning. It needs the `torch` extra."),
    Module("prep_assets.loading.huggingface", "Train with Hugging Face. It needs the `huggingface` extra."),
    Module("prep_assets.defs", "Add a project to a Dagster deployment of your own."),
    Module("prep_assets.defs.location", "The module to name in a Dagster workspace. There is nothing in it to call."),
    Module("prep_assets.codecs.custom.CodecClass", "", has_examples=False, heading="Your own codec"),
    Module("prep_assets.annotate.custom.StepClass", "", has_examples=False, heading="Your own step"),
    Module("prep_assets.kinds.uidwise", "Write a kind of your own in the usual way.", has_examples=False),
    Module("prep_assets.kinds.base", "The rest of the protocol that a kind follows.", has_examples=False),
)
_GATHERS_IMPORTS = "prep_assets.kinds.base"
_MAY_CHANGE = ("HasManifests", "HasSteps", "Record")
"""What that module offers the built-in kinds only."""
_RECORD_BASES = {"NamedTuple", "Struct", "BaseModel", "Model"}
_SPECIAL_METHODS = ("__len__", "__getitem__", "__iter__", "__call__")
_WIDTH = 100
_TABLES = {Kind.parameters: "Parameter", Kind.other_parameters: "Keyword"}


def public_names(module: Module) -> list[griffe.Object]:
    """List what a module offers: its `__all__`, or else the classes and functions that it defines."""
    found = find(module.path)
    if not isinstance(found, griffe.Module):
        return [found]
    if found.exports is not None:
        named = [find(f"{module.path}.{name}") for name in found.exports]
    else:
        members = found.members.values()
        named = [each for each in members if isinstance(each, griffe.Class | griffe.Function)]
        if module.path == _GATHERS_IMPORTS:
            named += [find(each.path) for each in members if each.is_alias]
    return [each for each in named if not (each.name[0] == "_" or each.name in _MAY_CHANGE or _is_type_variable(each))]


def _is_type_variable(found: griffe.Object) -> bool:
    return isinstance(found, griffe.Attribute) and str(found.value).startswith("TypeVar(")


def sections_of(found: griffe.Object) -> list[Any]:
    """Parse a docstring. What a section's `value` holds depends on its `kind`."""
    if not found.docstring:
        return []
    return griffe.parse_google(found.docstring, returns_multiple_items=False, returns_named_value=False, warnings=False)


def described(found: griffe.Object, kind: Kind) -> dict[str, str]:
    """Return the entries of a section such as `Args:`, by name."""
    sections = (section for section in sections_of(found) if section.kind is kind)
    return {entry.name: entry.description for section in sections for entry in section.value}


def is_example(section: Any) -> bool:
    return section.kind is Kind.admonition and section.value.kind == "example"


def is_record(found: griffe.Object) -> bool:
    """Say whether a class is made from its fields, as a dataclass is."""
    if not isinstance(found, griffe.Class):
        return False
    bases = {str(base).rpartition(".")[2] for each in (found, *found.mro()) for base in each.bases}
    return "dataclass" in found.labels or not bases.isdisjoint(_RECORD_BASES)


def parameters_of(found: griffe.Object) -> list[griffe.Parameter]:
    """List what a function takes, or what a class is made from."""
    if is_record(found) and "__init__" not in found.members:
        attributes = (each for each in found.members.values() if isinstance(each, griffe.Attribute))
        fields = (each for each in attributes if each.annotation and "instance-attribute" in each.labels)
        return [griffe.Parameter(each.name, annotation=each.annotation, default=_default(each)) for each in fields]
    parameters = found.parameters if isinstance(found, griffe.Class | griffe.Function) else ()
    return [each for each in parameters if each.name not in ("self", "cls")]


def _default(field: griffe.Attribute) -> str | griffe.Expr | None:
    """Return a field's default, which pydantic's `Field` takes as its first argument."""
    if isinstance(field.value, griffe.ExprCall) and str(field.value.function) == "Field":
        return next((each for each in field.value.arguments if not isinstance(each, griffe.ExprKeyword)), None)
    return field.value


def spelled(parameter: griffe.Parameter) -> str:
    stars = {griffe.ParameterKind.var_positional: "*", griffe.ParameterKind.var_keyword: "**"}
    return stars[parameter.kind] + parameter.name if parameter.kind in stars else parameter.name


def attributes_of(owner: griffe.Object) -> dict[str, str]:
    """Describe a class's own attributes and properties, from its `Attributes:` and from their docstrings."""
    own = {each.name: docstring_of(each) for each in _public_members(owner) if each.is_attribute}
    return {name: text for name, text in (described(owner, Kind.attributes) | own).items() if _is_for_users(text)}


def methods_of(owner: griffe.Object) -> list[griffe.Object]:
    return [each for each in _public_members(owner) if each.is_function]


def _public_members(owner: griffe.Object) -> Iterator[griffe.Object]:
    for member in owner.members.values():
        has_public_name = member.name[0] != "_" or member.name in _SPECIAL_METHODS
        if isinstance(member, griffe.Object) and has_public_name and _is_for_users(docstring_of(member)):
            yield member


def _is_for_users(description: str) -> bool:
    return bool(description) and not description.startswith("Internal")


def render() -> str:
    return page("Python API", "the docstrings of the public names in prep_assets", _Page().blocks())


class _Page:
    """Describes each thing once, and links to that place wherever it is exported or inherited again."""

    def __init__(self) -> None:
        self._public = {each.path for module in MODULES for each in public_names(module)}
        self._headings: dict[str, str] = {}
        """By its path, the heading under which each thing has been described."""
        self._language = "py"

    def blocks(self) -> Iterator[str]:
        yield "Later versions keep these import paths. Every other module is internal."
        yield "The examples for reading and for Dagster run as they are in the folder that `prep-assets demo` builds."
        yield table(("Section", "Names"), map(_contents, MODULES))
        for module in MODULES:
            self._language = "python" if module.has_examples else "py"  # Only a `python` block is run as a test.
            yield f"## {module.heading or module.path}"
            yield module.text
            names = public_names(module)
            repeated = [link(f"`{each.name}`", each.name) for each in names if each.path in self._headings]
            if repeated:
                yield f"It also has {', '.join(repeated)}."
            for found in names:
                if found.path not in self._headings:
                    self._headings[found.path] = found.name
                    yield from self._name(found)

    def _name(self, found: griffe.Object) -> Iterator[str]:
        yield f"### {found.name}"
        yield code("py", _signature(found))
        if not isinstance(found, griffe.Class):
            yield from self._docstring(found, {})
            return
        public_bases = [base for base in found.mro() if base.path in self._public]
        with_own_heading = {each.path for base in public_bases for each in (base, *base.mro())}
        owners = [each for each in (found, *found.mro()) if each.path not in with_own_heading]
        attributes: dict[str, str] = {}
        methods: dict[str, griffe.Object] = {}
        for owner in owners:
            attributes |= {name: text for name, text in attributes_of(owner).items() if name not in attributes}
            methods |= {each.name: each for each in methods_of(owner) if each.name not in methods}
        yield from self._docstring(found, attributes)

        elsewhere = [link(f"`{base.name}`", base.name) for base in public_bases]
        if elsewhere:
            yield f"It also has the members of {', '.join(elsewhere)}."
        shared = [
            link(f"`{name}`", self._headings[each.path])
            for name, each in methods.items()
            if each.path in self._headings
        ]
        if shared:
            yield f"It also has the methods {', '.join(shared)}."
        for name, method in methods.items():
            if method.path not in self._headings:
                self._headings[method.path] = f"{found.name}.{name}"
                yield f"#### `{found.name}.{name}`"
                yield code("py", _signature(method))
                yield from self._docstring(method, {})

    def _docstring(self, found: griffe.Object, attributes: dict[str, str]) -> Iterator[str]:
        """Render a docstring in its own order, except that a class's `attributes` and then the examples come last."""
        sections = sections_of(found)
        for section in sections:
            if section.kind is Kind.text:
                yield section.value
            elif section.kind in _TABLES:
                yield _definitions(_TABLES[section.kind], {each.name: each.description for each in section.value})
            elif section.kind in (Kind.returns, Kind.yields):
                yield f"**{section.kind.value.title()}:** {section.value[0].description}"
            elif section.kind is Kind.raises:
                yield from (f"**Raises `{each.annotation}`:** {each.description}" for each in section.value)
            elif not (section.kind is Kind.attributes or is_example(section)):
                raise ValueError(f"The docstring of {found.path} has a section that is not rendered: {section.title}.")
        yield _definitions("Attribute", attributes)
        yield from (code(self._language, section.value.contents) for section in sections if is_example(section))


def _contents(module: Module) -> tuple[str, str]:
    names = ", ".join(link(f"`{each.name}`", each.name) for each in public_names(module))
    return link(module.heading or f"`{module.path}`", module.heading or module.path), names


def _definitions(heading: str, entries: dict[str, str]) -> str:
    return table((heading, "Meaning"), ((f"`{name}`", text) for name, text in entries.items()))


def _signature(found: griffe.Object) -> str:
    """Write how a thing is called. A class that describes no arguments is not for users to make, and shows none."""
    if isinstance(found, griffe.Attribute):
        return f"{found.name} = {found.value}"
    if isinstance(found, griffe.Function):
        decorators = [name for name in ("classmethod", "staticmethod", "abstractmethod") if name in found.labels]
        head = "".join(f"@{name}\n" for name in decorators)
        return head + _call(f"def {found.name}", parameters_of(found), f" -> {found.returns}")
    parameters = parameters_of(found)
    if parameters and (is_record(found) or described(found, Kind.parameters)):
        return _call(f"class {found.name}", parameters, "")
    return f"class {found.name}"


def _call(start: str, parameters: list[griffe.Parameter], end: str) -> str:
    pieces: list[str] = []
    for each in parameters:
        if each.kind is griffe.ParameterKind.keyword_only and not any(piece[0] == "*" for piece in pieces):
            pieces.append("*")
        name = spelled(each)
        default = "" if each.default is None or name[0] == "*" else f" = {each.default}"
        default = re.sub(r"\(lambda: (.*)\)\(\)", r"\1", default)  # How griffe spells a `default_factory`.
        pieces.append(f"{name}: {each.annotation}{default}")
    line = f"{start}({', '.join(pieces)}){end}"
    return line if len(line) <= _WIDTH else "\n".join([f"{start}(", *(f"    {each}," for each in pieces), f"){end}"])

"""The page of commands, from the help that `prep-assets --help` prints."""

import re
from collections import Counter
from collections.abc import Iterator
from enum import Enum
from inspect import cleandoc
from typing import Any, NamedTuple

import typer
from typer.main import get_command

from prep_assets.cli.app import app
from reference.markdown import code, link, page, table

_PROGRAM = "prep-assets"
_COMMON = "Common options"


class Parameter(NamedTuple):
    """An argument or an option, as a line of a table."""

    spelling: str
    default: str
    help: str
    usage: str
    """How it appears in the line of usage. An option that may be left out is not named there."""


class Command(NamedTuple):
    name: str
    help: str
    parameters: list[Parameter]
    epilog: str


def commands() -> list[Command]:
    """Read the commands, in the order of the help page. Their types are `Any`, since Typer keeps its Click private."""
    group: Any = get_command(app)
    found = []
    for name, command in group.commands.items():
        if not command.hidden:
            parameters = [_parameter(each, typer.Context(command)) for each in command.params if not each.hidden]
            found.append(Command(name, cleandoc(command.help or ""), parameters, cleandoc(command.epilog or "")))
    return found


def _parameter(given: Any, context: typer.Context) -> Parameter:
    if given.param_type_name == "argument":
        spelling = usage = given.metavar or given.name.upper()
        if " " not in spelling:  # One such as `[DATASET] A B` spells out its own usage.
            spelling = spelling.strip("[].") + ("..." if given.nargs == -1 else "")
            usage = spelling if given.required else f"[{spelling}]"
    else:
        spelling = ", ".join(sorted([*given.opts, *given.secondary_opts], key=len))
        if not given.is_flag:
            spelling += f" {given.metavar or _placeholder(given, context)}"
        usage = spelling.rpartition(", ")[2] if given.required else ""
    return Parameter(f"`{spelling}`", _default(given), given.help or "", usage)


def _placeholder(option: Any, context: typer.Context) -> str:
    """Name an option's value: by its choices, as N if it is a number, or else after the option."""
    printed = option.get_help_record(context)[0]
    choices = re.search(r"[\w-]+(\|[\w-]+)+", printed)
    if choices:
        return choices[0]
    is_number = re.search(r" <?(int|integer|float)\b", printed, re.IGNORECASE)
    return "N" if is_number else str(max(option.opts, key=len)).lstrip("-").upper()


def _default(given: Any) -> str:
    if given.required:
        return "required"
    value = given.default.value if isinstance(given.default, Enum) else given.default
    return "" if value is None or value is False else f"`{value}`"


def render() -> str:
    return page("Commands", "the help texts in prep_assets/cli", _blocks(commands()))


def _blocks(found: list[Command]) -> Iterator[str]:
    uses = Counter(parameter for command in found for parameter in command.parameters)
    common = [parameter for parameter, count in uses.items() if 2 * count > len(found)]
    yield f"`{_PROGRAM} COMMAND --help` prints what this page says of a command."
    summaries = ((link(f"`{each.name}`", each.name), each.help.partition("\n\n")[0]) for each in found)
    yield table(("Command", "What it does"), summaries)
    yield f"## {_COMMON}"
    yield "Most commands take these."
    yield table(("Option", "Meaning"), ((each.spelling, each.help) for each in common))
    for command in found:
        yield from _section(command, common)


def _section(command: Command, common: list[Parameter]) -> Iterator[str]:
    yield f"## {command.name}"
    usage = [each.usage for each in command.parameters if each.usage]
    yield code("text", " ".join([_PROGRAM, command.name, *usage, "[OPTIONS]"]))
    yield command.help.replace("\b\n", "")
    own = [each for each in command.parameters if each not in common]
    yield table(("Argument or option", "Default", "Meaning"), (each[:3] for each in own))
    shared = [re.findall(r"--[\w-]+", each.spelling)[0] for each in command.parameters if each in common]
    if shared:
        yield f"It also takes {' and '.join(link(f'`{flag}`', _COMMON) for flag in shared)}."
    lines = [line.strip() for line in command.epilog.splitlines()]
    examples = [f"$ {line}" for line in lines if line.startswith(f"{_PROGRAM} ")]
    if examples:
        yield code("console", "\n".join(examples))

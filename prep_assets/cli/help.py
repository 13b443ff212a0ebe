"""The layout of `--help`: commands under the heading of what a user is doing, and examples that can be pasted."""

from enum import StrEnum
from itertools import groupby
from typing import Any

from typer.core import TyperCommand, TyperGroup


class Topic(StrEnum):
    """The headings, in order. A command has its own as `rich_help_panel`."""

    START = "Start a project"
    BUILD = "Build"
    INSPECT = "Look into a release"
    COPY = "Take a release elsewhere"
    HISTORY = "Compare releases, and go back"
    MAINTAIN = "Check and remove data"


# Contexts and formatters are `Any`, since their classes are in Typer's private copy of Click.
class Commands(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return sorted(self.commands, key=lambda name: list(Topic).index(self._topic_of(name)))

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for topic, names in groupby(self.list_commands(ctx), self._topic_of):
            with formatter.section(topic):
                formatter.write_dl([(name.ljust(width), self.commands[name].get_short_help_str(80)) for name in names])

    def _topic_of(self, name: str) -> Topic:
        return Topic(vars(self.commands[name])["rich_help_panel"])


class Command(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """Write each argument as its `metavar` is, to which Typer would add brackets and dots."""
        return ["[OPTIONS]", *(str(each.metavar) for each in self.params if each.param_type_name == "argument")]

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        """Print each paragraph of the epilog as an example, on one line however long it is."""
        with formatter.section("Examples"):
            for example in (self.epilog or "").split("\n\n"):
                formatter.write(f"  {example}\n")

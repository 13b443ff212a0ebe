"""The help, from which the manual's reference is made."""

import shlex
from importlib.metadata import version

import pytest
from typer.main import get_command

from prep_assets.cli import app
from prep_assets_tests.support.site import run

COMMANDS = get_command(app).commands


def test_every_command_is_listed_whole_under_a_topic():
    lines = run("--help").out.splitlines()
    assert lines[lines.index("Start a project:") + 1].split()[0] == "demo"
    for name, command in COMMANDS.items():
        assert [name, *command.help.splitlines()[0].split()] in [line.split() for line in lines]


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_explains_its_parameters_and_has_examples_that_parse(name):
    command, printed = COMMANDS[name], run(name, "--help").out
    assert [each.name for each in command.params if not each.help] == []
    assert all(each.metavar for each in command.params if each.param_type_name == "argument")
    for example in command.epilog.split("\n\n"):
        assert f"  {example}" in printed.splitlines()
        program, given, *arguments = shlex.split(example)
        assert (program, given) == ("prep-assets", name)
        command.make_context(name, arguments)


def test_the_version_is_that_of_the_package(site):
    assert site.run("--version").out == f"prep-assets {version('prep-assets')}\n"

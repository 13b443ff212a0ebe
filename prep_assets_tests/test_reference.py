"""The pages in `docs/reference` are current, and the help texts and docstrings behind them leave nothing out."""

import pytest
from griffe import DocstringSectionKind

from reference import FOLDER, PAGES, api, commands, settings

NO_CONSTRUCTOR_TO_DOCUMENT = ("Dataset", "Kind", "PrepError", "UidwiseKind")
"""Classes that the package makes, or whose constructor is a base class's."""
MODULES = pytest.mark.parametrize("module", api.MODULES, ids=lambda module: module.path)


def callables(module):
    return [each for each in api.public_names(module) if each.is_function or each.is_class]


def documented_parameters(found):
    names = list(api.described(found, DocstringSectionKind.parameters))
    if api.is_record(found) and not names:
        properties = [name for name, member in found.members.items() if "property" in member.labels]
        names = [name for name in api.attributes_of(found) if name not in properties]
    return sorted(name.lstrip("*") for name in names)


@pytest.mark.parametrize("name", PAGES)
def test_a_page_is_current(name):
    is_current = (FOLDER / name).read_text(encoding="utf-8") == PAGES[name]()
    assert is_current, f"docs/reference/{name} is out of date. Run `make reference`."


def test_every_setting_is_described():
    sections = settings.sections()
    assert [section.heading for section in sections if not (section.text and section.keys)] == []
    assert [(section.heading, key.name) for section in sections for key in section.keys if not key.meaning] == []


@pytest.mark.parametrize(
    ("heading", "expected"),
    [
        ("audio", ("codec", "[settings](#codec)", "required")),
        ("audio", ("parts", "integer (1 to 100,000)", "`64`")),
        ("tokens: streams", ("folder", "string", "its `name`")),
        ("Datasets", ("family", "string, or a list of them", "`[original_id, parent_id]`")),
        ("Datasets", ("fractions", "mapping of name to number (over 0, at most 1)", "")),
    ],
)
def test_a_setting_is_shown_with_its_type_limits_and_default(heading, expected):
    keys = {section.heading: section.keys for section in settings.sections()}[heading]
    assert expected in [key[:3] for key in keys]


def test_every_command_argument_and_option_is_described():
    found = commands.commands()
    assert [command.name for command in found if not command.help] == []
    assert [(command.name, each.spelling) for command in found for each in command.parameters if not each.help] == []


@MODULES
def test_public_names_have_docstrings(module):
    assert [each.name for each in api.public_names(module) if not each.docstring] == []


def wrongly_documented(checked):
    """Map each one whose docstring gives other parameters than it takes to (those documented, those taken)."""
    taken = {each: sorted(parameter.name for parameter in api.parameters_of(each)) for each in checked}
    pairs = {each.path: (documented_parameters(each), taken[each]) for each in checked}
    return {path: pair for path, pair in pairs.items() if pair[0] != pair[1]}


@MODULES
def test_public_functions_and_classes_document_exactly_their_parameters(module):
    assert wrongly_documented([each for each in callables(module) if each.name not in NO_CONSTRUCTOR_TO_DOCUMENT]) == {}


@MODULES
def test_a_method_that_documents_its_parameters_has_them_right(module):
    owners = [owner for each in callables(module) if each.is_class for owner in (each, *each.mro())]
    methods = [method for owner in owners for method in api.methods_of(owner)]
    assert wrongly_documented(list(filter(documented_parameters, methods))) == {}


@pytest.mark.parametrize("module", [each for each in api.MODULES if each.has_examples], ids=lambda module: module.path)
def test_public_functions_and_classes_have_an_example(module):
    assert [each.name for each in callables(module) if not any(map(api.is_example, api.sections_of(each)))] == []

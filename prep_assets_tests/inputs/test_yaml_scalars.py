import pytest
import yaml

from prep_assets.inputs.yaml import dump_yaml, read_yaml, with_entries


@pytest.mark.parametrize("written", ["=", "-007", "+0x1F", ".nan", ".inf", "-.INF"])
def test_what_is_no_ordinary_number_stays_text(written):
    assert read_yaml(f"key: {written}".encode(), "prep.yaml")[0] == {"key": written}


AMBIGUOUS = ["no", "on", "y", "1:3", "1e3", "0o17", "007", "1_000", "2024-01-31", "null", "~", "", "=", "<<", "a: b"]


@pytest.mark.parametrize("value", [AMBIGUOUS, ["é 歌", "a\nb", " a"], [1e-5, 0.5, 3, True, None, {}, []]])
def test_what_is_written_means_the_same_in_both_versions_of_yaml(value):
    values = {"z": value, "no": 1, "a": 2}
    text = dump_yaml(values)
    assert list(read_yaml(text.encode(), "prep.yaml")[0].items()) == list(values.items())
    assert yaml.safe_load(text) == values


@pytest.mark.parametrize("entries", [{}, {"added": "no"}])
@pytest.mark.parametrize(
    "written", ["no", "'no'", "y", "1e3", "1:30", "'1:30'", "010", "", "|\n  a\n  b", "[on, 'on']"]
)
def test_added_entries_leave_a_file_meaning_what_it_did_to_dagster(written, entries):
    text = f"key: {written}\n"
    assert yaml.safe_load(with_entries(text.encode(), "dagster.yaml", entries)) == yaml.safe_load(text) | entries

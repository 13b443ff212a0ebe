import pytest

from prep_assets.inputs.keys import KnownKeys
from prep_assets.inputs.languages import is_english, language_code
from prep_assets.records.schema import split_tags

LANGUAGES = {
    "en": ["en", "EN", "eng", "English", " english ", "en-US", "en_GB", "eng_Latn", "en.", "ｅｎ", "English (US)"],
    "de": ["ger", "deu", "GERMAN", "de-CH-1996"],
    "zh": ["zh-Hans", "chi", "zho_Hant", "Chinese"],
    "he": ["iw", "heb"],
    "el": ["Greek", "gre"],
    "sw": ["Swahili"],
    "fil": ["Filipino", "fil-PH"],
    "enm": ["enm"],
    None: ["", "unknown", "no-vocals", "xx", "e", "x" * 1000],
}


@pytest.mark.parametrize("code", LANGUAGES)
def test_a_language_has_one_code(code):
    assert {(language_code(text), is_english(text)) for text in LANGUAGES[code]} == {(code, code == "en")}


@pytest.mark.parametrize(
    "text",
    ["hip hop, r&b", "hip hop;r&b;", " hip hop | r&b", "['hip hop' 'r&b']", '["hip hop", "r&b"]', "[hip hop, r&b]"],
)
def test_tags_in_one_string(text):
    assert split_tags(text) == ["hip hop", "r&b"]


@pytest.mark.parametrize(
    ("written", "respelled", "complaint"),
    [
        ({"ID": 1, "Parent ID": 2, "Other": 3}, {"id": 1, "parent_id": 2, "Other": 3}, None),
        ({"parentId": 2, "_id": 1}, {"parent_id": 2, "_id": 1}, None),
        ({"id": None, "ID": 1, "Id": 1}, {"id": 1}, None),
        ({"ID": 2, "id": 1}, {"id": 1}, "here has different values for 'id' and 'ID'; 'id' wins"),
        ({"ID": 2, "Id": 1}, None, "here has different values for 'ID' and 'Id'"),
        ({"text": 1, "Text": 2}, {"Text": 2, "text": 1}, None),
        ({"Text": 2}, {"Text": 2, "text": 2}, None),
    ],
)
def test_known_keys_in_any_spelling(written, respelled, complaint):
    keys, complaints = KnownKeys(["id", "parent_id", "text", "Text"]), []
    assert [keys.respell(written, "here", complaints.append) for _ in range(2)] == [respelled] * 2
    assert complaints == ([complaint] * 2 if complaint else [])

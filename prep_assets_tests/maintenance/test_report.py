import html
import re

import numpy as np
import pytest

from prep_assets.scaffold.samples import stems
from prep_assets_tests.support.audio import sound
from prep_assets_tests.support.browser import browser_page
from prep_assets_tests.support.site import track

MARKUP = (
    "<script>document.title='ran'</script><img src=x onerror=\"document.title='ran'\"></td></table> &amp; {{ 7*7 }}"
)


@pytest.fixture
def card(site):
    site.tokens(parts=0).land(0, {"<b>a</b>": track("a", 300), "b": track("b", 200), "c": (track("c")[0], None)})
    site.describe({"<b>a</b>": {"text": MARKUP, "lang": "en", "tags": ["<i>rock</i>"]}})
    site.build()
    site.run("report", "--out", site.folder / "card.html")
    return site.folder / "card.html"


def test_a_card_replaces_only_a_card(site, card):
    page = card.read_text()
    assert "&lt;script&gt;" in page
    site.run("report", "--out", card)
    assert "not a data card" in site.run("report", "--out", site.config, code=1).err
    site.run("report")
    assert (site.store / "datasets/music/reports/000001.html").read().decode() == page


def section_html(site, title):
    site.run("report", "--out", site.folder / "card.html")
    return (site.folder / "card.html").read_text().partition(f"<h3>{title}")[2].partition("</section>")[0]


def words(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def test_a_row_counts_once_in_each_bar_of_tags(site):
    site.tokens(parts=0).land(0, {"a": track("a", 300), "b": track("b", 200), "c": track("c", 100)})
    common = [f"common{n}" for n in range(20)]
    site.describe({"a": {"tags": common * 2}, "b": {"tags": ["rare", "rarer", "rare", "rarest"]}})
    site.build()
    shown = words(section_html(site, "By tag"))
    assert all(f"{tag} 0.0033 1 " in shown for tag in common)
    assert "(3 others) 0.0022 1 (none) 0.0011 1" in shown


def test_uids_and_rows_each_have_a_funnel_to_their_own_scale(site):
    site.tokens(parts=0).land(0, {"long": track("long", 900), "brief": track("brief", 5)})
    site.build()
    funnels = section_html(site, "songs</h3>")
    assert "uids in 2 − too_short 1 kept 1 rows in 4 − too_short 1 kept 3" in words(funnels)
    assert re.findall(r"width: ([\d.]+)%", funnels) == ["100.0", "50.0", "50.0", "100.0", "25.0", "75.0"]


def test_the_funnel_of_speakers_ends_in_the_rows_that_the_card_counts(site):
    for name, seconds in {"a/1/1": 7, "a/1/2": 4, "b/1/1": 1}.items():
        site.put(f"voices/{name}.wav", sound(np.full(seconds * 16_000, seconds / 10), 16_000))
    site.settings["bundles"]["voices"] = {"kind": "speakers", "path": "voices", "split_ratio": 1}
    site.settings["datasets"]["music"] = {"bundles": ["voices"]}
    site.build()
    assert "rows in 3 + further chunks or uses 1 − too_short 1 kept 3" in words(section_html(site, "voices</h3>"))
    assert "<b>3</b> rows" in (site.folder / "card.html").read_text()


def test_the_text_kind_shows_its_lines_as_text(site):
    site.put("mono/a.txt", f"{MARKUP}\n".encode())
    site.settings["bundles"]["lines"] = {"kind": "text", "path": "mono/*.txt"}
    site.settings["datasets"]["mono"] = {"bundles": ["lines"]}
    site.build()
    site.run("report", "--out", site.folder / "card.html")
    (quoted,) = re.findall("<blockquote[^>]*>(.*?)</blockquote>", (site.folder / "card.html").read_text())
    assert "<" not in quoted and html.unescape(quoted) == MARKUP


def test_spectrograms_name_their_tracks_and_axes(site):
    site.settings |= stems.write_sample(site.folder)  # 128 steps of 256 samples, and 256 of 1,024 bins, at 16 kHz.
    site.build()
    panels = " ".join(f"3,984 Hz {name} 0 Hz" for name in ("mix", "vocals", "accompaniment"))
    assert f"{panels} 0 s 2.05 s Frequency over time" in words(section_html(site, "winter"))


@pytest.mark.servers
def test_a_browser_shows_the_figures_and_the_lyrics_as_text(card):
    with browser_page() as page:
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(card.as_uri())

        def section(title):
            return " ".join(page.locator("section", has=page.locator("h3", has_text=title)).first.inner_text().split())

        assert (page.title(), requests) == ("music, release 1", [card.as_uri()])
        assert page.locator("script, img, i").count() == 0
        assert MARKUP in section("<b>a</b>")
        assert "<i>rock</i> 0.0033 1" in section("By tag")
        assert "en 0.0033 1 (none) 0.0022 1" in section("By language")
        assert "uids in 3 − unmatched 1 kept 2 rows in 2 kept 2" in section("songs")
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

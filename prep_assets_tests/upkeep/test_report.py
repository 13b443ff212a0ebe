import pytest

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
        assert "in 3 2 − unmatched 1 0 kept 2 2" in section("songs")
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

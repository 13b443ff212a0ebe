"""Each view in a real browser, used as a person would use it."""

import threading
from urllib.parse import parse_qsl, urlsplit

import pytest
import yaml
from playwright.sync_api import expect

from prep_assets.browse import catalogs
from prep_assets_tests.support.browse import TURNS, episodes
from prep_assets_tests.support.browser import browser_page
from prep_assets_tests.support.maintenance import furnish
from prep_assets_tests.support.recordings import clip
from prep_assets_tests.support.servers import wait_for

pytestmark = [pytest.mark.servers, pytest.mark.xdist_group("page")]
expect.set_options(timeout=30_000)

NOTE_PLAYS = """
    window.played = [];
    addEventListener("playing", () => played.push(document.querySelector("aside h2").textContent), true);
"""
LISTEN = """async () => {
    const context = new AudioContext(), meter = new AnalyserNode(context), block = new Float32Array(meter.fftSize);
    const audio = Object.assign(document.querySelector("audio"), { loop: true });
    context.createMediaElementSource(audio).connect(meter).connect(context.destination);
    await audio.play();
    let peak = 0;
    for (let tries = 0; tries < 1000 && peak < 0.01; tries++) {
        await new Promise((done) => setTimeout(done, 20));
        meter.getFloatTimeDomainData(block);
        peak = Math.max(peak, ...block);
    }
    return peak;
}"""
"""The peak of what the player puts out. It is left looping, so that a slow machine misses nothing."""


@pytest.fixture(scope="module")
def browser():
    with browser_page() as first:
        yield first.context.browser


@pytest.fixture
def page(browser, client):
    """A page whose scripts must not fail, and which must ask no other server for anything."""
    permissions = ["clipboard-read", "clipboard-write"]
    with browser.new_context(
        base_url=client.url, viewport={"width": 1400, "height": 900}, permissions=permissions
    ) as context:
        page, faults = context.new_page(), []
        page.add_init_script(NOTE_PLAYS)
        page.on("pageerror", faults.append)
        page.on(
            "request", lambda sent: client.url in sent.url or sent.url.startswith("data:") or faults.append(sent.url)
        )
        yield page
    assert faults == []


def state(page):
    return dict(parse_qsl(urlsplit(page.url).query))


def texts(page, within="main"):
    return page.locator(f"{within} .item .text")


def playing(page, name):
    wait_for(lambda: name in page.evaluate("played"), f"{name} to play", 30)


def test_rows_are_searched_filtered_and_sorted_at_their_own_url(show, page):
    page.goto("/")
    page.get_by_role("link", name="music").click()
    expect(page.locator(".total")).to_have_text("8 s in 4 rows")
    page.keyboard.press("/")
    page.keyboard.type("i", delay=400)
    page.keyboard.type("s")
    expect(texts(page)).to_have_text(["Is it raining?", "The meadow is wet."])
    page.keyboard.press("Escape")
    expect(page.get_by_role("searchbox")).to_have_value("is")
    expect(page.locator("mark")).to_have_text(["Is", "is"])
    page.get_by_role("searchbox").fill("")
    expect(texts(page)).to_have_count(4)

    page.get_by_label("Field to filter").select_option("mos")
    page.get_by_label("Value").fill("3")
    page.keyboard.press("Enter")
    expect(texts(page)).to_have_count(3)
    page.get_by_role("link", name="mos", exact=True).click()
    by_mos = ["Is it raining?", "The meadow is wet.", "Good morning, and welcome."]
    expect(texts(page)).to_have_text(by_mos)
    texts(page).last.click()
    page.reload()
    expect(texts(page)).to_have_text(by_mos)
    expect(page.locator("aside blockquote")).to_have_text(by_mos[2])
    page.get_by_role("button", name="mos ≥ 3").click()
    expect(texts(page)).to_have_count(4)
    page.go_back()
    expect(texts(page)).to_have_text(by_mos)
    page.get_by_role("searchbox").fill("kestrel")
    expect(page.locator(".empty")).to_contain_text("No row matches.")


def test_typing_composing_and_the_arrow_keys_outlast_each_redrawing(show, page):
    page.goto("/rows?dataset=music")
    search, keyboard = page.get_by_role("searchbox"), page.context.new_cdp_session(page)
    search.click()
    for sounds in ("ni", "nihao"):
        keyboard.send("Input.imeSetComposition", {"text": sounds, "selectionStart": 2, "selectionEnd": 2})
        page.wait_for_url(f"**q={sounds}")
        expect(page.locator("[aria-busy=true]")).to_have_count(0)
    keyboard.send("Input.insertText", {"text": "你好"})
    page.wait_for_url(lambda url: "q=%E4%BD%A0%E5%A5%BD" in url)
    page.go_back()
    expect(search).to_have_value("")

    page.route("**/api/rows*", lambda route: None, times=1)  # This answer never comes.
    page.get_by_role("link", name="duration").click()
    search.press_sequentially("is it")
    expect(texts(page)).to_have_text(["Is it raining?"])
    expect(page.get_by_label("Order")).to_have_value("duration")
    expect(search).to_be_focused()

    page.goto("/rows?dataset=music")
    page.get_by_label("Order").focus()
    for field in ("bandwidth_hz", "bundle"):
        page.keyboard.press("ArrowDown")
        expect(page.locator("th[aria-sort]")).to_have_text(field)


def test_a_search_box_that_is_entered_while_another_view_loads_still_searches(show, page):
    page.goto("/rows?dataset=music")
    expect(texts(page)).to_have_count(4)
    held = []
    page.route("**/api/overview*", lambda route: held.append(route), times=1)
    page.get_by_role("link", name="Fields").click()
    page.get_by_role("searchbox").click()
    wait_for(lambda: page.evaluate("true") and held, "the request", 30)[0].continue_()
    expect(page.locator(".cards")).to_be_visible()
    page.get_by_role("searchbox").fill("meadow")
    page.wait_for_url("**/fields?*q=meadow")


def test_a_link_from_a_chart_lists_the_rows_that_it_counted(site, page):
    site.tokens(parts=1).describe({f"songs-0-{n}": {"tags": tags} for n, tags in enumerate(["a", "a, b", "b"])})
    site.build()
    page.goto('/fields?dataset=music&where={"tags":"a"}')
    page.get_by_role("link", name="b", exact=True).click()
    expect(page.locator(".item .name")).to_have_text(["songs-0-1"])
    page.goto('/fields?dataset=music&where={"duration":{"min":10}}&field=duration&value=1')
    expect(page.locator(".outcome .kept-text")).to_have_text("24 s in 2 rows")
    page.get_by_label("Threshold", exact=True).fill("2")
    page.wait_for_url("**value=2*")
    page.get_by_role("button", name="duration ≥ 10").click()
    expect(page.locator(".line code")).to_have_text("where: {duration: {min: 2}}")
    page.go_back()
    expect(page.locator(".line code")).to_have_text("where: {duration: {min: 10}}")
    page.get_by_role("link", name="List these rows").click()
    expect(page.locator(".total")).to_have_text("24 s in 2 rows")

    page.get_by_label("Field to filter").select_option("duration")
    page.get_by_label("Test").select_option("max")
    page.get_by_label("Value").fill("5")
    page.get_by_role("button", name="Add").click()
    expect(page.locator(".chip")).to_have_text(["duration ≤ 5 ×"])
    page.goto('/fields?dataset=music&where={"mos":1}')
    page.get_by_role("link", name="Clear the filters").click()
    expect(page.get_by_role("heading", name="tags")).to_be_visible()


def test_the_keys_play_a_row_that_is_not_silence_and_go_on_to_the_next(show, page):
    page.goto("/rows?dataset=music")
    expect(texts(page)).to_have_count(4)
    page.keyboard.press(" ")
    playing(page, "ep1#t=0.4,2.4")
    assert page.evaluate(LISTEN) >= 0.01
    page.keyboard.press("j")
    playing(page, "ep1#t=3.2,5.2")
    page.keyboard.press(" ")
    expect(page.locator("body.playing")).to_have_count(0)
    page.keyboard.press("k")
    expect(page.locator("aside").get_by_role("button", name="Play")).to_be_visible()
    page.keyboard.press("Escape")
    expect(page.locator("aside")).to_be_hidden()


def test_the_keys_turn_pages_and_a_release_with_no_codec_says_how_to_get_sound(site, page):
    site.tokens(parts=3, tracks=30).build()
    page.goto("/rows?dataset=music&row=r49")
    expect(page.locator("aside")).to_contain_text("Add codec: {model: ...} to its bundles")
    page.keyboard.press("j")
    expect(page.locator(".item.chosen")).to_have_attribute("data-key", "r50")
    assert state(page)["page"] == "2"
    expect(page.locator(".play")).to_have_count(0)


def test_a_threshold_is_dragged_heard_and_copied(site, show, page):
    page.goto("/fields?dataset=music")
    speakers = page.locator("section", has=page.get_by_role("heading", name="speaker")).locator("tr")
    expect(speakers).to_have_text(["ben4 s", "anna2 s", "cleo2 s"])
    page.get_by_role("link", name="mos 2.5 to 4.5").click()
    box = page.get_by_role("slider").bounding_box()
    page.mouse.move(box["x"] + 10, box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.62 * box["width"], box["y"] + 50, steps=10)
    page.mouse.up()
    expect(page.locator(".outcome")).to_have_text("Keeps 4 s in 2 rows (50%), and drops 4 s in 2 rows.")
    expect(page.locator(".line code")).to_contain_text(
        f"min: {page.get_by_label('Threshold', exact=True).input_value()}}}"
    )
    expect(texts(page, ".goes")).to_have_text(["Is it raining?", "Noon at the Café."])
    page.locator(".stays .play").first.click()
    playing(page, "ep2#t=3.2,5.2")
    page.get_by_role("button", name="Copy").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    episodes(site, **yaml.safe_load(page.evaluate("navigator.clipboard.readText()")))
    assert len(site.open()) == 2 and 3.5 < float(state(page)["value"]) < 4


def test_the_funnel_leads_to_a_drop_that_is_read_and_heard(show, page):
    page.goto("/drops?dataset=music")
    expect(page.locator(".reason")).to_have_text(["filtered1"])
    page.get_by_role("link", name="filtered").click()
    expect(page.locator("td.why")).to_have_text("filtered mos is 1.5; wanted at least 2")
    page.locator(".play").click()
    playing(page, "ep1#t=6,8")
    assert page.evaluate(LISTEN) >= 0.01


def test_a_recording_plays_on_from_any_stretch_and_leads_to_its_copy(site, show, page):
    site.put("rec/again.wav", clip("ep1.wav", 9))
    episodes(site, [*TURNS, *(("again", *turn[1:]) for turn in TURNS[:3])])
    page.goto("/rows?dataset=music&where=" + '{"uid":"ep1"}')
    texts(page).first.click()
    page.get_by_role("link", name="See the whole recording").click()
    expect(page.locator(".labels span:first-child")).to_have_text(["anna", "ben"])
    lane, dropped = page.locator(".canvas .lane").first, page.locator(".stretch.lost")
    assert (dropped.bounding_box()["x"] - lane.bounding_box()["x"]) / lane.bounding_box()["width"] == pytest.approx(
        0.75, 0.01
    )
    page.locator(".canvas .lane").last.locator(".stretch").click()
    playing(page, "ep1#t=3.2,5.2")
    playing(page, "ep1#t=6,8")
    page.locator(".copies .play").click()
    playing(page, "again#t=0.4,2.4")
    page.locator(".copies").get_by_role("link", name="again").click()
    expect(page.locator("h1")).to_have_text("again")


def test_releases_are_compared_down_to_a_field(site, show, page):
    page.goto("/releases?dataset=music")
    expect(page.locator(".empty")).to_have_text("There is no other release to compare this one with.")
    episodes(site, [("ep1", 0.4, "anna", "Good evening.", 4.5), *TURNS[1:3], *((*turn[:4], 1) for turn in TURNS[3:])])
    page.goto("/releases?dataset=music")
    expect(page.locator(".tile .figure")).to_have_text(["0", "1", "1"])
    page.get_by_text("ep1").click()
    expect(page.locator(".uids :is(del, ins)")).to_have_text(["Good morning, and welcome.", "Good evening."])
    page.reload()
    expect(page.locator(".uids ins")).to_have_text("Good evening.")
    page.get_by_role("link", name="uids removed").click()
    page.get_by_text("ep2").click()
    expect(page.locator(".uids")).to_contain_text("removed, now dropped as filtered")
    page.get_by_role("link", name="Open it in release 1").click()
    expect(texts(page)).to_have_text(["Noon at the Café.", "The meadow is wet."])


def test_stems_show_their_spectrogram(site, page, tmp_path_factory):
    furnish(site, "stems", tmp_path_factory.getbasetemp())
    site.build()
    page.goto("/rows?dataset=music&row=r0")
    expect(page.locator(".panels span")).to_have_text(["mix", "vocals", "accompaniment"])
    expect(page.locator("aside img")).to_have_js_property("naturalWidth", 640)


def test_users_text_stays_text_and_fits_a_narrow_window_in_the_dark(site, client, page):
    markup = "<img src=x onerror=alert(1)>&amp;" + "W" * 80
    episodes(site)
    episodes(site, [(*turn[:2], markup, markup, turn[4]) for turn in TURNS], where={"mos": {"min": 3}})
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    views = ("rows?q=%3Cimg&row=r0", "fields?field=mos", "drops?reason=filtered", "recording?", "releases?")
    for view in views:
        page.goto(f"/{view}&dataset=music&bundle=talks&uid=ep1")
        expect(page.locator("main")).to_contain_text(markup)
        expect(page.locator("[aria-busy=true]")).to_have_count(0)
        expect(page.locator(".page img, .error")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, view
    expect(page.locator("body")).to_have_css("background-color", "rgb(20, 22, 26)")


def test_the_page_says_that_it_is_empty_loading_or_in_trouble(site, client, page, monkeypatch):
    page.goto("/")
    expect(page.locator(".empty")).to_contain_text("This store has no release yet.")
    episodes(site)
    load, may_load = catalogs.load, threading.Event()
    monkeypatch.setattr(catalogs, "load", lambda *arguments: may_load.wait(60) and load(*arguments))
    page.goto("/rows?dataset=music")
    expect(page.get_by_role("status")).to_have_text("Reading the release: 0 of 4 rows")
    may_load.set()
    expect(texts(page)).to_have_count(4)

    site.run("takedown", "ep1", "-j", 1)
    page.locator(".play").first.click()
    expect(page.locator("aside .status")).to_contain_text("It may have been taken down.")
    page.reload()
    expect(page.locator(".notice")).to_contain_text("2 rows of this release went in a later takedown")
    page.route("**/api/**", lambda route: route.abort())
    page.get_by_role("link", name="Drops").click()
    expect(page.get_by_role("alert")).to_contain_text("The server does not answer.")
    page.unroute("**/api/**")
    page.get_by_role("button", name="Try again").click()
    expect(page.get_by_role("link", name="taken_down")).to_be_visible()

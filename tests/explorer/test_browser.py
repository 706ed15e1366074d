"""The explorer in Chromium, opened from a file with no network."""

import shutil
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect, sync_playwright

import probes
from tests.explorer.conftest import unpacked
from tests.support import save_tiny_model

pytestmark = pytest.mark.slow

MARKUP = "</script><img src=x onerror=alert(1)> &amp; <!-- {{x}} \x07"
HEBREW = "הילד אכל תפוח"


@pytest.fixture(scope="module")
def browser():
    found = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    path = next(found, None)
    if path is None:
        pytest.skip("needs a browser: install Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])


@pytest.fixture
def visit(browser):
    """Open a page. Any error in it, or any request for another file, fails the test."""
    context = browser.new_context(offline=True)
    problems = []

    def run(written, link=""):
        tab = context.new_page()
        tab.goto("about:blank")
        tab.on("pageerror", problems.append)
        tab.on("dialog", problems.append)
        tab.on("console", lambda message: problems.append(message.text))
        tab.on(
            "request",
            lambda r: r.url.startswith(("data:", written.path.as_uri())) or problems.append(r),
        )
        tab.goto(written.path.as_uri() + link)
        tab.wait_for_selector("#tree svg")
        return tab

    yield run
    context.close()
    assert not problems


@pytest.fixture(scope="module")
def page(browser, explore, sweep):
    return explore(sweep, "--tokenized", "--sentence", MARKUP, "--sentence", HEBREW)


def verdicts(tab):
    return "".join(tab.eval_on_selector_all(".predicted", "all => all.map(e => e.dataset.verdict)"))


def test_keys_move_through_a_sweep_and_the_link_restores_the_view(page, visit):
    tab = visit(page, "#sentence=1&layer=0")
    assert verdicts(tab) == page.predictions[0][2]["verdicts"]
    for key in "j]]":
        tab.keyboard.press(key)
    prediction = page.predictions[2][3]
    assert verdicts(tab) == prediction["verdicts"]

    tab.focus(".word[tabindex='0']")
    tab.keyboard.press("ArrowRight")
    tab.keyboard.press("ArrowRight")
    shown = tab.locator(".word text:last-child").all_text_contents()
    expected = [f"{value:.1f}" for value in unpacked(prediction["distances"], len(shown))[2]]
    assert shown == [*expected[:2], "", *expected[3:]]
    link = tab.url[tab.url.index("#") :]
    assert link == "#sentence=2&layer=2&word=3"
    assert visit(page, link).inner_text("main") == tab.inner_text("main")


def test_filters_keep_the_right_sentences(page, visit):
    tab = visit(page, "#layer=1&sentence=nonsense&word=99&relation=nonsense&shortest=x")
    sentences = page.overview["sentences"]

    def listed():
        return [
            int(row.get_attribute("data-index"))
            for row in tab.get_by_role("listbox").get_by_role("option").all()
        ]

    assert listed() == list(range(len(sentences)))
    tab.select_option("#relation", "nsubj")
    tab.select_option("#error", "head")
    tab.fill("#shortest", "7")
    expected = [
        index
        for index, (shown, prediction) in enumerate(
            zip(sentences, page.predictions[1], strict=True)
        )
        if len(shown["words"]) >= 7
        and ("nsubj", "h")
        in zip((arc[1] for arc in shown.get("gold", ())), prediction["goldVerdicts"], strict=True)
    ]
    assert expected
    assert listed() == expected
    tab.click("#clear")
    tab.fill("#search", "ONERROR")
    assert listed() == [0]


def test_text_stays_text_on_the_page_and_in_a_saved_picture(page, visit):
    tab = visit(page)
    words = MARKUP.replace("\x07", "\\x07").split()
    assert tab.inner_text("#sentence-text") == " ".join(words)
    with tab.expect_download() as download:
        tab.click("#save")
    picture = ElementTree.parse(download.value.path())
    assert set(words) <= {element.text for element in picture.iter()}
    assert tab.locator("img").count() == 0


def test_right_to_left_text_on_a_narrow_screen(page, visit):
    tab = visit(page, "#sentence=added-2")
    tab.set_viewport_size({"width": 340, "height": 700})
    tab.reload()
    expect(tab.locator(".word")).to_have_count(3)
    first, second, third = (word.bounding_box()["x"] for word in tab.locator(".word").all())
    assert first > second > third
    tab.keyboard.press("j")
    assert tab.evaluate("document.documentElement.scrollWidth") == 340


def test_each_step_shows_the_probabilities_of_the_probe(train, explore, visit, tmp_path):
    run = train("probe=incremental", f"model.name={save_tiny_model(tmp_path, 'gpt2')}")
    text = "The baker follows the nurse ."
    arcs = probes.load(run).arcs(text).query("word == 2")
    tab = visit(explore(run, "--sentence", text), "#step=1&word=2")
    for step, choices in arcs.groupby("step"):
        tab.keyboard.press(".")
        expect(tab.locator(".predicted")).to_have_count(step)
        by_head = 100 * choices.groupby("head").probability.sum()
        expected = by_head[by_head > 6].sort_values(ascending=False).tolist()
        cells = tab.locator("#word td:nth-child(2)").all_text_contents()
        shown = [int(cell.removesuffix("%")) for cell in cells]
        assert shown[: len(expected)] == pytest.approx(expected, abs=0.6)
    assert "step=6" in tab.url


def test_phrase_trees(train, explore, visit):
    written = explore(train("probe=euclidean", "target=constituency"))
    tab = visit(written, "#sentence=1")
    assert verdicts(tab)[::-1] == written.predictions[0][0]["verdicts"]
    assert tab.locator(".gold").count() == len(written.overview["sentences"][0]["gold"])

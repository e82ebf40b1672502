"""The demo, in a real browser."""

import base64
import io
import shutil

import pytest
from PIL import Image, ImageColor, ImageDraw
from playwright.sync_api import expect, sync_playwright

from tests.commands import start
from tests.datasets import encoded

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("demo")]

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def open_tab():
    server = start("skvg_jax.demo", "--config", "tests/red_finder.py")
    url = server.stdout.readline().strip()
    assert url.startswith("http://127.0.0.1:"), server.stderr.read()
    with sync_playwright() as playwright:
        # No name resolves, so the page has to work with this machine alone.
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=[offline]
        )
        context = browser.new_context()

        def open_tab(content):
            tab = context.new_page()
            tab.goto(url)
            file = {"name": "photo.png", "mimeType": "image/png", "buffer": content}
            tab.locator("input[type=file]").set_input_files(file)
            expect(tab.locator("#answer")).to_contain_text("type a story")
            return tab

        yield open_tab
    server.kill()


def red_at(x):
    image = Image.new("P", (400, 300), "white")
    ImageDraw.Draw(image).rectangle((x, 100, x + 99, 249), "red")
    return encoded(image)


def ask(tab, story, query=""):
    tab.get_by_label("Story").first.fill(story)
    tab.get_by_label("Query").fill(query)
    tab.get_by_role("button", name="Find").click()
    return tab.locator("#answer")


def test_two_tabs_keep_their_own_photos(open_tab):
    tabs = {x: open_tab(red_at(x)) for x in (48, 208)}
    answers = {x: ask(tab, "", "the box") for x, tab in tabs.items()}
    for x, answer in answers.items():
        expect(answer).to_contain_text(f"box {x}, 100, {x + 100}, 250, score 1.00")


def test_a_mention_has_the_colour_of_its_box(open_tab):
    tab = open_tab(red_at(48))
    mark = ask(tab, "Anna is a pilot.").locator("mark")
    expect(mark).to_have_text("Anna")
    colour = ImageColor.getrgb(mark.evaluate("mark => getComputedStyle(mark).backgroundColor"))
    jpeg = base64.b64decode(tab.locator("#picture img").get_attribute("src").partition(",")[2])
    plates = Image.open(io.BytesIO(jpeg)).crop((48, 70, 100, 125)).getcolors(10**6)
    assert sum(n for n, pixel in plates if pixel == pytest.approx(colour, abs=30)) > 100


def test_text_stays_text_and_an_absent_target_is_said_to_be(open_tab):
    story = '<img src=x onerror="document.title=1"> **a** {{value}} ${1 + 1} &amp; $x$'
    answer = ask(tab := open_tab(red_at(48)), story, "<b>the ghost</b>")
    expect(answer.locator("h3")).to_have_text("“<b>the ghost</b>”: not in the picture")
    expect(answer.locator("li")).to_have_text(story)
    expect(answer.locator("p")).to_have_text(story)
    assert tab.title() == "skvg-jax"


def test_what_predict_refuses_is_refused(open_tab):
    expect(ask(open_tab(red_at(48)), "word " * 500, "it")).to_contain_text("the limit is 440")
    expect(ask(open_tab(b"no photo"), "", "it").get_by_role("alert")).to_contain_text("The photo")

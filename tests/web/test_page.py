"""The live page of a real run, in a real browser."""

import re
from contextlib import contextmanager

import pytest

from streamface.recognition.gallery import GalleryStore
from tests.support.events import CLI_COMMAND, start_process
from tests.support.waiting import TIMEOUT_S, wait_until

pytestmark = [pytest.mark.system, pytest.mark.usefixtures("runtime_directory")]

MARKUP_NAME = '<img src=x onerror="document.title=1">Zoë' + "w" * 20
COUNT_BLUE_PIXELS = """canvas => {
  const pixels = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
  return pixels.filter((red, index) => index % 4 === 0 && pixels[index + 2] - red > 150).length;
}"""
COUNT_GREEN_LEVELS = """canvas => {
  const pixels = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
  return new Set(pixels.filter((_, index) => index % 4 === 1)).size;
}"""


def expect(locator):
    from playwright.sync_api import expect

    return expect(locator)


@pytest.fixture(scope="module")
def browser(find_program):
    playwright = pytest.importorskip("playwright.sync_api")
    playwright.expect.set_options(timeout=TIMEOUT_S * 1000)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=find_program("chromium"))


@pytest.fixture
def open_page(browser, shared_data, shared_models):
    @contextmanager
    def start_run_and_open_page(*arguments, width=1280):
        clip = shared_data / "video" / "fgnet_talking_face.mp4"
        options = ["--show", "--set", "show.play=true", "--set", "show.browser=false"]
        with start_process(*CLI_COMMAND, "run", f"desk={clip}", *arguments, *options) as process:
            url = next(
                match[0] for line in process.stderr if (match := re.search(r"http\S+", line))
            )
            with browser.new_page(viewport={"width": width, "height": 800}) as page:
                errors, requested_urls = [], set()
                page.on("pageerror", lambda error: errors.append(error))
                page.on("request", lambda request: requested_urls.add(request.url))
                page.goto(url)
                yield page, process
            assert not errors and all(
                requested_url.startswith(url) for requested_url in requested_urls
            )

    return start_run_and_open_page


def test_page_enrols_and_removes_a_person_at_phone_width(open_page, tmp_path):
    gallery_path = tmp_path / "people.db"
    with open_page("--gallery", gallery_path, width=360) as (page, _):
        expect(page.locator("#fps")).to_have_text(re.compile(r"\d"))
        page.locator("#people .add").first.click()
        page.get_by_label("Name").fill("  ")
        page.keyboard.press("Enter")
        expect(page.locator("#enroll .error")).to_contain_text("name")
        page.get_by_label("Name").fill(MARKUP_NAME)
        page.keyboard.press("Enter")
        expect(page.locator("#gallery .name")).to_have_text(MARKUP_NAME)
        expect(page.locator("#people .identified .name")).to_have_text(MARKUP_NAME)
        assert page.locator("img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 360

        page.locator("#gallery button").click()
        page.locator("#remove .danger").click()
        expect(page.locator("#gallery li, #people .identified")).to_have_count(0)
    with GalleryStore(gallery_path) as gallery:
        assert gallery.get_view_counts() == {}


def test_page_renders_live_results_and_the_end_of_the_run(open_page):
    with open_page() as (page, process):
        expect(page.locator("#state")).to_have_text("online")
        expect(page.locator("#yaw")).to_have_text(re.compile(r"\d\.\d°"))
        expect(page.locator("#stages")).to_contain_text("track")
        expect(page.locator("#gallery-hint")).to_contain_text("--gallery")
        for canvas in map(page.locator, ("#video", "#before", "#after")):
            wait_until(lambda canvas=canvas: canvas.evaluate(COUNT_GREEN_LEVELS) > 100)
        wait_until(lambda: page.locator("#plot").evaluate(COUNT_BLUE_PIXELS) > 100)
        page.locator("#recenter").click()
        page.locator("#reset-neutral").click()
        expect(page.locator("#reset-neutral")).to_be_hidden()
        process.terminate()
        expect(page.locator("#state")).to_have_text(re.compile("ended|stopped"))

"""The page, in headless Chromium. CAPTK_TEST_SCREENSHOTS names a folder for pictures of it."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from captk_engines.decode import Caption

DROP = """files => {
    const dataTransfer = new DataTransfer();
    for (const [name, bytes] of files) dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true, cancelable: true}));
}"""
MARKUP = "<img src=x onerror=alert(1)> & <b>bold"


@pytest.fixture(scope="module")
def browser():
    found = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not found:
        pytest.skip("no Chromium or Chrome is on PATH")
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser, request):
    with browser.new_page() as opened:
        yield opened
        if folder := os.environ.get("CAPTK_TEST_SCREENSHOTS"):
            opened.screenshot(path=f"{folder}/{request.node.name}.png", full_page=True)


def drop(page, files):
    page.evaluate(DROP, [[name, list(content)] for name, content in files])


def test_dropped_photos_show_their_captions_and_times(page, start, model, photos):
    url, chosen, requests, faults = str(start().base_url), photos[::13], [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: faults.append(error))
    page.goto(url)
    drop(page, [*((photo.name, photo.read_bytes()) for photo in chosen), ("notes.txt", b"no photo")])
    expect(page.locator("#progress")).to_have_text(f"{len(chosen)} of {len(chosen) + 1} captioned, 1 failed")
    expect(page.locator(".done .caption")).to_have_text([model.caption(photo).text for photo in chosen])
    expect(page.locator(".done .name")).to_have_text([photo.name for photo in chosen])
    expect(page.locator(".done .time")).to_contain_text([" ms"] * len(chosen))
    expect(page.locator(".done img").first).to_have_js_property("naturalWidth", 96)
    expect(page.locator(".failed .caption")).to_contain_text("the photo")
    expect(page.locator("#model")).to_contain_text(model.backend)
    assert not faults and all(request.removeprefix("blob:").startswith(url) for request in requests)


def test_names_and_captions_stay_text_in_their_own_direction(page, start, watched, photos):
    page.goto(str(start().base_url))
    for text, direction in [("قطة تجلس على الطاولة", "rtl"), ("חתול יושב על השולחן", "rtl"), (MARKUP, "ltr")]:
        watched.caption_pixels = lambda photos, options, text=text: [Caption(text, -1.0)]
        page.set_input_files("#picker", {"name": text, "mimeType": "image/png", "buffer": photos[0].read_bytes()})
        expect(page.locator(".caption").first).to_have_text(text)
        expect(page.locator(".caption").first).to_have_css("direction", direction)
        expect(page.locator(".name").first).to_have_text(text)
    assert page.locator("figcaption :is(img, b)").count() == 0


def test_the_page_waits_out_a_full_queue(page, start, watched, photos):
    page.goto(str(start(max_queue=1).base_url))
    watched.go.clear()
    with page.expect_response(lambda response: response.status == 503):
        drop(page, [(photo.name, photo.read_bytes()) for photo in photos[:2]])
    watched.go.set()
    expect(page.locator("#progress")).to_have_text("2 of 2 captioned")

"""The page, in headless Chromium."""

import csv
import io
import re
import shutil
from pathlib import Path

import pillow_heif
import pytest
from PIL import Image
from playwright.sync_api import expect

import captk
from captk_engines.decoding.decode import UNSURE, Caption

DROP = """files => {
    const dataTransfer = new DataTransfer();
    for (const [name, bytes] of files) dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true, cancelable: true}));
}"""
STORED = """store => new Promise(resolve => indexedDB.open("captk /").onsuccess = ({target}) => {
    target.result.transaction(store).objectStore(store).count().onsuccess = event => resolve(event.target.result);
})"""
OVERFLOWING = "parts => parts.filter(part => part.scrollWidth > part.clientWidth).length"
MARKUP = "<img src=x onerror=alert(1)> & <b>bold"
PHONE = {"width": 320, "height": 640}


def drop(page, files):
    page.evaluate(DROP, [[name, list(content)] for name, content in files])


def as_heic(image):
    pillow_heif.from_pillow(image).save(heic := io.BytesIO())
    return heic.getvalue()


def drop_photos(page, photos):
    drop(page, [(photo.name, photo.read_bytes()) for photo in photos])


def stop(client):
    client.server.should_exit = True
    client.thread.join()


def expect_progress(page, text):
    expect(page.locator("#progress")).to_have_text(text)


def captions(page):
    return page.locator(".done .caption").evaluate_all("fields => fields.map(field => field.value)")


def downloaded(page):
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    return Path(download.value.path()).read_bytes()


def copied(page, button, notice):
    button.click()
    expect(page.locator("#notice p")).to_have_text(notice)
    return page.evaluate("(window.realClipboard ?? navigator.clipboard).readText()")


def test_dropped_photos_show_their_captions_and_outlast_a_reload(page, start, model, photos):
    url, chosen, requests = str(start().base_url), photos[::22], []
    expected = [model.caption(photo).text for photo in chosen]
    page.on("request", lambda request: requests.append(request.url))
    page.goto(url)
    expect(page.locator("#privacy")).to_contain_text(f"only to this server, {url.split('/')[2]}")
    drop(page, [*((photo.name, photo.read_bytes()) for photo in chosen), ("notes.txt", b"no photo")])
    page.locator(".done .caption").nth(2).wait_for()
    page.locator(".caption").first.fill("my  own\nwords")
    for _ in range(2):
        expect_progress(page, "3 of 4 captioned, 1 failed")
        expect(page.locator(".done img:visible")).to_have_count(3)
        expect(page.locator(".done img").first).to_have_js_property("naturalWidth", 96)
        expect(page.locator(".done .name")).to_have_text([photo.name for photo in chosen])
        expect(page.locator(".failed .message")).to_contain_text("cannot read notes.txt")
        assert page.evaluate(STORED, "photos") == 0
        page.reload()
    expect(page.locator("#model")).to_contain_text(model.backend)
    page.get_by_role("link", name="API").click()
    page.wait_for_url("**/openapi.json")
    page.go_back()
    expect(page.locator(".done .confidence")).to_have_text(["Corrected", "", ""])
    assert captions(page) == ["my own words", *expected[1:]]
    page.get_by_role("button", name="Restore").click()
    assert captions(page) == expected
    assert all(request.removeprefix("blob:").startswith(url) for request in requests)


@pytest.mark.parametrize("names", [["a.png"], ["=1+1.png", 'a, "b"; c.png', "קיץ.png", "2024"]], ids=["ascii", "odd"])
def test_the_download_is_the_commands_file(page, start, bundle, photos, names, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = [*((name, photo.read_bytes()) for name, photo in zip(names, photos[::13], strict=False)), ("no.jpg", b"no")]
    page.goto(str(start().base_url))
    for name, content in files:
        Path(name).write_bytes(content)
    for count, file in enumerate(reversed(files)):  # Each alone: a batch may change a score's last digit.
        drop(page, [file])
        expect_progress(page, f"{count} of {count + 1} captioned, 1 failed")
    for name, _ in files:
        captk.caption_files(name, bundle, precision="fp32", out="out.csv").run()
    assert downloaded(page) == Path("out.csv").read_bytes()


def test_corrections_are_copied_and_downloaded_as_text(page, start, watched, photos):
    watched.caption_pixels = lambda photos, options: [Caption("a box", -1.0, confidence=0.3)] * len(photos)
    page.goto(str(start().base_url))
    drop(page, [("=a.png", photos[0].read_bytes()), ("b.png", photos[0].read_bytes())])
    expect_progress(page, "2 of 2 captioned, 2 unsure")
    page.get_by_role("textbox", name="=a.png").fill('=SUM(1; "2")')
    expect_progress(page, "2 of 2 captioned, 1 unsure")
    assert list(csv.reader(io.StringIO(downloaded(page).decode())))[1:] == [
        ["./=a.png", '\'=SUM(1; "2")', "-1.0", "", ""],
        ["b.png", "a box", "-1.0", "", "0.3000"],
    ]
    assert copied(page, page.locator("#copy-all"), "Copied 2 captions") == '• =a.png: =SUM(1; "2")\n• b.png: a box\n'
    # As on plain HTTP.
    page.evaluate("window.realClipboard = navigator.clipboard; delete Navigator.prototype.clipboard")
    assert copied(page, page.locator(".copy").last, "Copied the caption") == "a box"
    expect(page.locator(".copy").last).to_be_focused()


def test_captions_stay_text_in_their_own_direction_with_confidence_in_words(page, start, watched, photos):
    page.goto(str(start().base_url))
    for text, direction, confidence, words in [
        ("iPhone على الطاولة", "rtl", UNSURE - 0.001, "Unsure: check it"),
        ("חתול יושב על השולחן", "rtl", UNSURE, "Fairly sure"),
        ("שלום on a wall", "ltr", 0.8, "Confident"),
        (MARKUP, "ltr", None, ""),
    ]:
        answer = Caption(text, -1.0, confidence=confidence, tags=(text, "thing"))
        watched.caption_pixels = lambda photos, options, answer=answer: [answer]
        page.set_input_files("#picker", {"name": text, "mimeType": "image/png", "buffer": photos[0].read_bytes()})
        expect(page.locator(".caption").first).to_have_value(text)
        expect(page.locator(".caption").first).to_have_css("direction", direction)
        expect(page.locator(".name").first).to_have_text(text)
        expect(page.locator(".tags").first).to_have_text(f"{text} · thing")
        expect(page.locator(".confidence").first).to_have_text(words)
    assert page.locator("figcaption :is(img, b)").count() == 0


@pytest.mark.slow
def test_the_page_waits_out_a_full_queue(page, start, watched, photos):
    page.goto(str(start(max_queue=1).base_url))
    watched.go.clear()
    with page.expect_response(lambda response: response.status == 503):
        drop_photos(page, photos[:2])
    watched.go.set()
    expect_progress(page, "2 of 2 captioned")


@pytest.mark.slow
def test_a_photo_that_met_a_stopped_server_is_retried_even_after_a_reload(page, start, photos):
    client = start()
    page.goto(str(client.base_url))
    expect(page.locator("#server")).to_have_text("Server ready")
    stop(client)
    drop_photos(page, photos[:7])
    expect_progress(page, "0 of 7 captioned, 7 failed")
    expect(page.locator("#server")).to_have_text("Server not answering")
    expect(page.locator(".message").last).to_contain_text("start captk serve")
    start(client.base_url.port)
    expect(page.locator("#server")).to_have_text("Server ready")
    page.locator(".retry").first.click()
    expect_progress(page, "1 of 7 captioned, 6 failed")
    page.reload()
    page.locator(".remove").last.click()
    page.get_by_role("button", name="Retry failed").click()
    expect_progress(page, "6 of 6 captioned")


@pytest.mark.slow
def test_a_frozen_server_fails_the_whole_queue_and_a_reload_resumes_it(page, start, watched, photos):
    page.clock.install()
    page.goto(str(start().base_url))
    held = []
    page.route(re.compile("/(caption|health)$"), lambda route: held.append(route))
    drop_photos(page, photos[:9])
    page.clock.fast_forward(31_000)
    expect_progress(page, "0 of 9 captioned, 4 failed")
    page.clock.fast_forward(11_000)
    expect_progress(page, "0 of 9 captioned, 9 failed")
    expect(page.locator(".message")).to_contain_text(["does not answer"] * 9)
    expect(page.locator("#server")).to_have_text("Server not answering")
    page.get_by_role("button", name="Retry failed").click()
    expect_progress(page, "0 of 9 captioned")
    assert page.evaluate(STORED, "entries") == 9
    page.goto("about:blank")
    page.unroute_all()
    page.go_back()
    expect_progress(page, "9 of 9 captioned")


@pytest.mark.slow
def test_a_file_that_is_gone_is_not_blamed_on_the_server(page, start, watched, photos, tmp_path):
    page.goto(str(start().base_url))
    paths = [shutil.copy(photo, tmp_path) for photo in photos[:5]]
    watched.go.clear()
    page.set_input_files("#picker", paths)
    expect_progress(page, "0 of 5 captioned")
    Path(paths[-1]).unlink()
    watched.go.set()
    expect(page.locator(".failed .message")).to_contain_text("this browser cannot read the file")
    expect(page.locator(".failed .retry")).to_be_hidden()
    expect(page.locator("#server")).to_have_text("Server ready")


@pytest.mark.slow
def test_on_a_phone_a_drop_comes_into_view_with_its_preview_and_whole_name(page, start, photos):
    page.set_viewport_size(PHONE)
    page.goto(str(start().base_url))
    drop_photos(page, photos[:5])
    expect_progress(page, "5 of 5 captioned")
    page.locator("footer").scroll_into_view_if_needed()
    expect(page.locator("#download")).to_be_in_viewport()
    image, tiff = Image.open(photos[0]).resize((120, 80)), io.BytesIO()
    image.save(tiff, "TIFF", tiffinfo={274: 6})
    drop(page, [("holiday_" * 12 + "0001.heic", as_heic(image)), ("turned.tif", tiff.getvalue())])
    expect(page.locator("figure").first).to_be_in_viewport(ratio=0.9)
    for index, width in enumerate((120, 80)):
        expect(page.locator("figure img").nth(index)).to_have_js_property("naturalWidth", width)
    assert page.locator("html, figure, .name, .caption").evaluate_all(OVERFLOWING) == 0


@pytest.mark.slow
def test_the_keyboard_corrects_removes_clears_and_undoes(page, start, photos):
    page.goto(str(start().base_url))
    drop_photos(page, photos[:2])
    expect_progress(page, "2 of 2 captioned")

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    page.locator("#clear").focus()
    press("Tab", "Control+a", "x", "Enter", "Tab", "Enter")
    expect(page.locator(".name")).to_have_text([photos[1].name])
    expect(page.locator("figure")).to_be_focused()
    page.locator("#undo").press("Enter")
    assert captions(page)[0] == "x"
    page.locator("#clear").press("Enter")
    expect(page.locator("#intro")).to_be_visible()
    assert page.evaluate(STORED, "entries") == page.evaluate(STORED, "photos") == 0
    press("Enter")
    expect_progress(page, "2 of 2 captioned")
    assert page.evaluate(STORED, "entries") == 2


@pytest.mark.slow
def test_a_browser_that_stores_nothing_says_so_and_still_captions(page, start, photos):
    page.add_init_script("indexedDB.open = () => { throw new DOMException('', 'SecurityError') }")
    page.goto(str(start().base_url))
    drop_photos(page, photos[:1])
    expect_progress(page, "1 of 1 captioned")
    expect(page.locator("#unsaved")).to_be_visible()

import contextlib

import pytest
from PIL import Image
from projects import make_project, set_params, stages
from servers import answers, background, free_port, wait_for

pytestmark = pytest.mark.slow
MARKUP = "<img src=x onerror=alert(1)>$\\x{{7}}$"


@pytest.fixture(scope="module")
def folder(tmp_path_factory, digits, digit_labels):
    folder, images = make_project(tmp_path_factory.mktemp("page"), digits[:1]), tmp_path_factory.mktemp("images")
    for number, (image, label) in enumerate(zip(digits[:300], digit_labels, strict=False)):
        (images / f"{MARKUP}{label % 2}").mkdir(exist_ok=True)
        Image.fromarray(image[0]).save(images / f"{MARKUP}{label % 2}" / f"<script>alert({number}).png")
    (images / f"{MARKUP}0" / "<b>broken.png").touch()
    set_params(folder, data__source=str(images))
    with contextlib.chdir(folder):
        stages()
    return folder


@pytest.mark.parametrize("width", [360, 1280])
def test_the_report(width, folder, browser):
    page, events = browser.new_page(viewport={"width": width, "height": 800}), []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda what: events.append(what))
    page.on("request", lambda request: request.url.startswith(("data:", "file:")) or events.append(request))
    page.goto((folder / "reports/index.html").as_uri())
    page.wait_for_selector("#plane output:has-text('(0.00, 0.00)')")

    def picture(selector):
        return page.locator(selector).evaluate("canvas => canvas.toDataURL()")

    before = picture("#plane .decoded")
    page.locator("#plane .map").hover(position={"x": 3, "y": 3})
    assert page.inner_text("#plane output") == "(-3.00, 3.00)"
    assert picture("#plane .decoded") != before
    page.locator("#plane .map").press("ArrowDown")
    assert page.inner_text("#plane output") == "(-3.00, 2.75)"
    for name, end in (("interpolation", "at 1.00"), ("traversal", "at 3.00")):
        seen = {picture(f"#{name} canvas")}
        page.locator(f"#{name} input").press("End")
        seen.add(picture(f"#{name} canvas"))
        page.select_option(f"#{name} select", index=2)
        assert (len(seen | {picture(f"#{name} canvas")}), page.inner_text(f"#{name} output")) == (3, end)

    assert f"{MARKUP}1" in page.inner_text(".legend")
    assert "<script>alert(" in page.inner_text("ol.names")
    assert "<b>broken.png: empty" in page.inner_text("ul.names")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert events == []


def test_the_mlflow_ui_opens_from_a_subfolder_on_loopback(folder, browser):
    from projects import all_runs
    from servers import descendants

    port = free_port()
    with background(folder / "reports", "latentry", "ui", "--port", port) as ui:
        wait_for(lambda: answers(port), "the UI")
        listening = {c.laddr.ip for p in descendants(ui) for c in p.net_connections() if c.status == "LISTEN"}
        assert listening == {"127.0.0.1"}
        page = browser.new_page()
        page.goto(f"http://127.0.0.1:{port}/#/experiments/{all_runs(folder)[0].info.experiment_id}/runs")
        page.get_by_text("final: residual-mlp z=24 beta=1 linear").first.wait_for(timeout=120_000)
    assert not list((folder / "reports").glob("ml*"))

"""The reports of a good, a collapsed and a searched model, opened from disk."""

import contextlib

import pytest
from PIL import Image
from playwright.sync_api import expect
from projects import make_project, set_params, stages

pytestmark = pytest.mark.slow
MARKUP = "<img src=x onerror=alert(1)>$\\x{{7}}$"
STAGES = ("fetch", "validate", "prepare", "tune", "train", "train-2d", "evaluate", "report")
PHONE, DESKTOP = 360, 1280


def reported(folder):
    with contextlib.chdir(folder):
        stages(*STAGES)
    return folder


@pytest.fixture(scope="module")
def good(tmp_path_factory, digits, digit_labels):
    """It has a sampler, and no 2-D model."""
    settings = "train_2d.steps=0", "model.sampler=mixture", "train.epochs=10"
    folder = tmp_path_factory.mktemp("good")
    return reported(make_project(folder, digits[:1500], *settings, labels=digit_labels[:1500]))


@pytest.fixture(scope="module")
def collapsed(tmp_path_factory, digits):
    settings = "train_2d.steps=1", "objective.beta=1000", "objective.schedule=constant"
    return reported(make_project(tmp_path_factory.mktemp("collapsed"), digits[:300], *settings))


@pytest.fixture(scope="module")
def searched(tmp_path_factory, digits, digit_labels):
    """Its classes and files have markup in their names."""
    folder, images = make_project(tmp_path_factory.mktemp("searched"), digits[:1]), tmp_path_factory.mktemp("own")
    for number, (image, label) in enumerate(zip(digits[:300], digit_labels, strict=False)):
        (images / f"{MARKUP}{label % 2}").mkdir(exist_ok=True)
        Image.fromarray(image[0]).save(images / f"{MARKUP}{label % 2}" / f"<script>alert({number}).png")
    (images / f"{MARKUP}0" / "<b>broken.png").touch()
    set_params(folder, data__source=str(images), train__batch_size=8, tune__trials=2, objective__beta=[1.0, 0.5])
    return reported(folder)


@pytest.fixture
def opened(browser):
    """Open a project's report. It must raise no error or dialog, and ask for no other file."""
    events = []

    def open_report(folder, width=DESKTOP, **options):
        page = browser.new_page(viewport={"width": width, "height": 800}, **options)
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: events.append(what))
        page.on("request", lambda request: request.url.startswith(("data:", "file:")) or events.append(request))
        page.goto((folder / "reports/index.html").as_uri())
        page.wait_for_selector("#plane output:has-text('(')")
        return page

    yield open_report
    assert events == []


def drawn(page, selector):
    return page.locator(selector).evaluate("canvas => canvas.toDataURL()")


@pytest.mark.parametrize("name", ["good", "collapsed", "searched"])
def test_every_dot_is_on_the_explorers_map_and_the_page_fits_a_phone(name, opened, request):
    page = opened(request.getfixturevalue(name), PHONE)
    plane = page.evaluate("plane")
    for values, (low, high) in zip(zip(*plane["points"], strict=True), plane["ranges"], strict=True):
        assert low - 1e-3 <= min(values) <= max(values) <= high + 1e-3
        assert high - low == pytest.approx(max(1, max(values) - min(values)), abs=0.01)
    page.locator("#plane .map").hover(position={"x": 3, "y": 3})
    assert page.inner_text("#plane output") == f"({plane['ranges'][0][0]:.2f}, {plane['ranges'][1][1]:.2f})"
    assert page.locator("#collapsed").count() == (name == "collapsed")
    assert ("Verdict: collapsed" in page.inner_text(".verdict")) == (name == "collapsed")
    page.locator(".sum b").evaluate_all("numbers => numbers.forEach(one => one.textContent = '1,234,567.89')")
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


def test_the_first_screen_has_each_job_and_what_to_do_next(good, opened):
    page = opened(good)
    assert "Verdict: healthy" in page.inner_text(".verdict")
    assert page.locator(".job p b").all_inner_texts() == ["Reconstruct.", "Sample.", "Embed."]
    assert "not scored" in page.inner_text("#job-sample")
    expect(page.locator(".next")).to_be_in_viewport()


def test_a_click_pins_the_explorers_point_and_another_frees_it(good, opened):
    page = opened(good)
    spot, there, before = page.locator("#plane .map"), {"x": 20, "y": 20}, drawn(page, "#plane .decoded")
    spot.click(position=there)
    pinned = drawn(page, "#plane .decoded")
    spot.hover()
    assert drawn(page, "#plane .decoded") == pinned != before
    spot.click(position=there)
    spot.hover()
    assert drawn(page, "#plane .decoded") == before
    spot.press("ArrowDown")
    assert drawn(page, "#plane .decoded") != before


def test_the_sliders_show_their_paths_and_agree_with_their_images_after_back(good, opened):
    page = opened(good)
    for name in ("interpolation", "traversal"):
        seen = {drawn(page, f"#{name} canvas")}
        page.locator(f"#{name} input").press("End")
        seen.add(drawn(page, f"#{name} canvas"))
        page.select_option(f"#{name} select", index=2)
        assert len(seen | {drawn(page, f"#{name} canvas")}) == 3
        assert page.inner_text(f"#{name} output") == f"at {page.evaluate(f'sliders.{name}.paths[2][2]'):.2f}"
    page.goto("about:blank")
    page.go_back()
    page.wait_for_selector("#traversal output:has-text('at')")
    before = drawn(page, "#traversal canvas"), page.inner_text("#traversal output")
    page.locator("#traversal input").dispatch_event("input")  # draws what the controls now say
    assert (drawn(page, "#traversal canvas"), page.inner_text("#traversal output")) == before


def test_the_page_follows_the_systems_theme(good, opened):
    def brightness(scheme, part):
        colour = opened(good, color_scheme=scheme).evaluate(f"getComputedStyle(document.body).{part}")
        return int(colour.removeprefix("rgb(").partition(",")[0])

    assert brightness("dark", "backgroundColor") < 50 < 200 < brightness("dark", "color")
    assert brightness("light", "backgroundColor") == 255


def test_names_stay_text_and_the_contents_lead_to_a_trial_table_that_fits_a_phone(searched, opened):
    page = opened(searched, PHONE)
    assert f"{MARKUP}1" in page.inner_text(".legend")
    assert "<script>alert(" in page.inner_text("ol.names")
    assert "<b>broken.png: empty" in page.inner_text("ul.names")
    assert page.locator("nav a").all_inner_texts() == page.locator("main > h2").all_inner_texts()
    page.locator("nav").get_by_text("Search").click()
    expect(page.locator("#trials")).to_be_in_viewport()
    cells = page.locator("#trials tr.winner td:visible").evaluate_all(
        "cells => cells.map(cell => [getComputedStyle(cell, '::before').content, cell.getBoundingClientRect().right])"
    )
    assert {'"Negative ELBO"', '"Seed"'} <= {heading for heading, _ in cells}
    assert max(right for _, right in cells) <= PHONE

import contextlib
import re

import pytest
from PIL import Image
from playwright.sync_api import expect
from projects import REPOSITORY, all_runs, champion, make_project, read, set_params, stages, weights
from servers import answers, background, descendants, free_port, mlflow_server, wait_for

import latentry
from latentry.tracking.logged_models import model_id

pytestmark = pytest.mark.slow
MARKUP = "<img src=x onerror=alert(1)>$\\x{{7}}$"
SCORE, PATIENCE = "metrics.`validation_neg_elbo`", 90_000


@pytest.fixture(scope="module")
def folder(tmp_path_factory, digits, digit_labels):
    """A search and a model, and then a longer and better one."""
    folder, images = (
        make_project(tmp_path_factory.mktemp("page"), digits[:1]),
        tmp_path_factory.mktemp("own") / "images",
    )
    for number, (image, label) in enumerate(zip(digits[:300], digit_labels, strict=False)):
        (images / f"{MARKUP}{label % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[0]).save(images / f"{MARKUP}{label % 2}" / f"<script>alert({number}).png")
    (images / f"{MARKUP}0" / "<b>broken.png").touch()
    set_params(folder, data__source=str(images), train__batch_size=8, tune__trials=2)
    with contextlib.chdir(folder):
        stages("fetch", "validate", "prepare", "tune", "train", "train-2d", "evaluate", "register")
        set_params(folder, train__epochs=5)
        stages("train", "evaluate", "report", "register")
    return folder


@pytest.fixture(scope="module")
def ui(folder, tmp_path_factory):
    """The address that `latentry ui` prints from a subfolder."""
    port, log = free_port(), tmp_path_factory.mktemp("ui") / "log"
    with log.open("w") as file, background(folder / "reports", "latentry", "ui", "--port", port, log=file) as process:
        wait_for(lambda: "Override saved view" in log.read_text(), "the address")
        assert answers(port)
        listening = {c.laddr.ip for p in descendants(process) for c in p.net_connections() if c.status == "LISTEN"}
        assert listening == {"127.0.0.1"}
        yield re.search(r"http://\S+", log.read_text())[0]
    assert not list((folder / "reports").glob("ml*"))


@pytest.fixture
def page(browser):
    expect.set_options(timeout=PATIENCE)
    with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
        context.set_default_timeout(PATIENCE)
        yield context.new_page()


def column(page, name):
    """The runs table's cells, from the top."""
    cells = page.locator(f'.ag-cell[col-id="{name}"]')
    cells.first.wait_for()
    return [cell.inner_text() for cell in sorted(cells.all(), key=lambda cell: cell.bounding_box()["y"])]


def test_the_printed_address_shows_the_runs_the_best_first_with_what_differs(folder, ui, page):
    page.goto(ui)
    page.get_by_role("button", name="Close", exact=True).click()  # MLflow's assistant, which opens on a first visit
    assert column(page, "params.`train.epochs`") == ["5", "3"]
    expect(page.locator('.ag-header-cell[col-id="params.`train.epochs`"]')).to_be_in_viewport(ratio=1)
    assert column(page, "attributes.`Run Name`")[0].endswith("final: epochs=5")
    assert float(column(page, SCORE)[0]) == read(folder / "reports/metrics.json")["validation"]["neg_elbo"]

    page.get_by_role("button", name="Trained models").click()
    page.get_by_text("Search trials").click()
    expect(page.get_by_text("trial 0").first).to_be_visible()
    for heading in ('[col-id="tags.`winner`"]', '[col-id="tags.`start`"]', '[col-id^="params."]'):
        expect(page.locator(f".ag-header-cell{heading}").first).to_be_in_viewport(ratio=1)
    trials = [run for run in all_runs(folder) if run.data.tags["stage"] == "trial"]
    assert [*map(float, column(page, SCORE))] == sorted(run.data.metrics["validation_neg_elbo"] for run in trials)
    assert max(map(float, column(page, "metrics.`epochs_trained`"))) <= 3
    assert not any("train.epochs" in run.data.params for run in trials)
    (search,) = (run for run in all_runs(folder) if run.data.tags["stage"] == "tune")
    assert not any(key.startswith("validation") for key in search.data.metrics)
    page.goto(f"{ui.partition('/runs')[0]}/runs/{search.info.run_id}")
    expect(page.get_by_text("Starting params, whose trials").first).to_be_visible()
    page.get_by_role("tab", name="Artifacts").click()
    expect(page.get_by_text("search.csv").first).to_be_visible()


def test_the_reports_links_reach_its_sections_inside_mlflow(folder, ui, page):
    page.goto(f"{ui.partition('/runs')[0]}/runs/{champion(folder).run_id}/artifacts/index.html")
    report = page.frame_locator("iframe")
    link = report.locator("nav a").last
    link.click()
    expect(report.locator(link.get_attribute("href"))).to_be_in_viewport()


def test_a_run_shows_its_images(folder, ui, page):
    page.goto(ui)
    page.get_by_text("final: epochs=5").click()
    page.get_by_role("tab", name="Model metrics").click()
    page.get_by_placeholder("Search metric charts").fill("samples")
    expect(page.get_by_text("best/reconstructions")).to_be_visible()
    page.wait_for_function("[...document.images].filter(i => i.src.startsWith('blob:') && i.naturalWidth).length >= 2")


def test_the_registered_model_says_what_it_is_and_its_version_has_the_card(folder, ui, page):
    metrics = read(folder / "reports/metrics.json")
    page.goto(f"{ui.partition('#')[0]}#/models/digits")
    expect(page.get_by_text("the champion was version 2")).to_contain_text(f"{metrics['validation']['neg_elbo']:.2f}")
    expect(page.get_by_text('latentry.load("models:/digits@champion")')).to_be_visible()
    page.keyboard.press("Escape")  # MLflow's own notice
    page.get_by_role("link", name="Version 2").click()
    expect(page.get_by_role("row").filter(has_text="NLL")).to_contain_text(f"{metrics['test']['nll']:.2f}")
    expect(page.get_by_role("row").filter(has_text="Independent pixels")).to_be_visible()
    assert "scores." not in page.inner_text("body")


def test_the_logged_model_has_its_record_and_its_button_makes_a_version_that_loads(folder, ui, page):
    page.goto(ui.partition("/runs")[0] + f"/models/{model_id(champion(folder))}")
    for text in ("validation_neg_elbo", "data.pixels", "images-validation", "v2"):
        expect(page.get_by_text(text).first).to_be_visible()
    page.get_by_role("button", name="Register model").click()
    page.get_by_role("dialog").get_by_role("combobox").click()
    page.get_by_text("Create New Model", exact=True).click()
    page.get_by_placeholder("Input a model name").fill("by-hand")
    with page.expect_response("**/model-versions/create") as answer:
        page.get_by_role("button", name="Register", exact=True).click()
    assert answer.value.ok, answer.value.text()
    with contextlib.chdir(folder):
        assert latentry.load("models:/by-hand/1").about["weights_sha256"] == weights(folder)


def test_the_manuals_server_answers_a_browser_by_its_host_name(folder, page, tmp_path, monkeypatch):
    port, manual = free_port(), (REPOSITORY / "docs/scale.md").read_text(encoding="utf-8")
    options = re.findall(
        r"--(?:allowed-hosts|cors-allowed-origins) \S+", manual.split("mlflow server --")[1].split("```")[0]
    )
    options = " ".join(options).replace("HOST:5000", f"team.test:{port},127.0.0.1:{port}").split()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
    with mlflow_server(tmp_path, port, more=options):
        printed = re.search(r"http://\S+", stages("register"))[0]
        page.goto(printed.replace("127.0.0.1", "team.test"))
        assert column(page, "attributes.`Models`")[0].split() == ["digits", "v1"]

"""Render a page that needs no other file and no network. Every value is escaped."""

import base64
import io
import re
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from latentry import fileio
from latentry.evaluation.standings import reference_label, standings
from latentry.metrics.frechet import FEWEST_FOR_FRECHET
from latentry.reporting.comparison import comparison, shown_metrics, with_error
from latentry.reporting.terminal import plus_minus

ASSETS = Path(__file__).with_name("assets")
# MLflow shows the page in a sandboxed frame, in which a link to a section is not followed.
SCROLL = "document.getElementById(this.hash.slice(1)).scrollIntoView(); return self === top"


def inline(image: Path | Image.Image) -> str:
    """A data URI."""
    if isinstance(image, Path):
        content = image.read_bytes()
    else:
        image.save(buffer := io.BytesIO(), "PNG")
        content = buffer.getvalue()
    return "data:image/png;base64," + base64.b64encode(content).decode()


def with_contents(body: str) -> str:
    """With links to its sections before the first, if it has several. A user's text in it is escaped already."""
    above, *sections = re.split(r"^<h2>", str(body), flags=re.MULTILINE)
    if len(sections) < 3:
        return body
    titles = [section.partition("</h2>")[0] for section in sections]
    ids = ["section-" + re.sub(r"\W+", "-", title.lower()) for title in titles]
    links = "".join(
        f'<li><a href="#{name}" onclick="{SCROLL}">{title}</a></li>' for name, title in zip(ids, titles, strict=True)
    )
    below = "".join(f'<h2 id="{name}">{section}' for name, section in zip(ids, sections, strict=True))
    return f'{above}<nav aria-label="Contents"><ul>{links}</ul></nav>\n{below}'


def write_page(path: Path, template: str, figures: Path, **values: Any) -> None:
    """The template can call `image(name)` for any PNG in `figures`."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(ASSETS), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    environment.globals |= {
        "image": lambda name: inline(figures / f"{name}.png"),
        "drawn": lambda name: (figures / f"{name}.png").exists(),
        "with_contents": with_contents,
        "plus_minus": plus_minus,
        "standings": standings,
        "reference_label": reference_label,
        "comparison": comparison,
        "shown_metrics": shown_metrics,
        "with_error": with_error,
        "fewest_for_frechet": FEWEST_FOR_FRECHET,
    }
    fileio.write_files({path: environment.get_template(template).render(values).encode()})

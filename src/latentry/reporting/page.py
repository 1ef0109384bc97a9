"""Render a page that needs no other file and no network. Every value is escaped."""

import base64
import io
import re
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from latentry import fileio
from latentry.evaluation.comparisons import comparisons, reference_label
from latentry.evaluation.jobs import purpose
from latentry.metrics.description import descriptions
from latentry.metrics.frechet import FEWEST_FOR_FRECHET
from latentry.reporting import comparison as tables

ASSETS = Path(__file__).with_name("assets")
# MLflow shows the page in a sandboxed frame, in which a link to a section is not followed.
SCROLL = "document.getElementById(this.hash.slice(1)).scrollIntoView(); return self === top"


def inline(image: Path | Image.Image, kind: str = "png", quality: int = 92) -> str:
    """Return an image as a data URI. `quality` is for the lossy kinds."""
    if isinstance(image, Path):
        content = image.read_bytes()
    else:
        image.save(buffer := io.BytesIO(), kind, quality=quality)
        content = buffer.getvalue()
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def with_contents(body: str) -> str:
    """Add links to the sections of an escaped body before the first, if it has several."""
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
    """Render a template, which can call `image(name)` for any PNG in `figures`."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(ASSETS), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    environment.globals |= {
        "image": lambda name: inline(figures / f"{name}.png"),
        "drawn": lambda name: (figures / f"{name}.png").exists(),
        "with_contents": with_contents,
        "comparisons": comparisons,
        "descriptions": descriptions,
        "purpose": purpose,
        "reference_label": reference_label,
        "reference_table": tables.reference_table,
        "shown_metrics": tables.shown_metrics,
        "headline_metrics": tables.headline_metrics,
        "leads_with_reconstructions": tables.leads_with_reconstructions,
        "with_error": tables.with_error,
        "fewest_for_frechet": FEWEST_FOR_FRECHET,
    }
    fileio.write_files({path: environment.get_template(template).render(values).encode()})

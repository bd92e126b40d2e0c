"""Fills a page's template, which extends pages/frame.html."""

import base64
import gzip
import json
from importlib import resources
from typing import Any


def page(template: str, data: Any, **values: Any) -> str:
    """`template` is a path inside the package. Its script gets `data`, and it gets `values`, which are escaped."""
    library = resources.files("plotly").joinpath("package_data/plotly.min.js").read_text("utf-8")
    packed = base64.b64encode(gzip.compress(json.dumps(data, separators=(",", ":")).encode(), 6, mtime=0)).decode()
    return rendered(template, plotly=library, packed=packed, **values)


def rendered(template: str, **values: Any) -> str:
    # Few commands need it, and all would pay for importing it.
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("accy", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"count": "{:,.0f}".format, "share": "{:.1%}".format}
    # A file's name can hold bytes that are not text.
    return environment.get_template(template).render(values).encode(errors="replace").decode()

"""Fills a page's template, which extends pages/frame.html."""

import base64
import gzip
import json
from importlib import resources

from accy.support.templates import rendered


def page(template: str, data: object, **values: object) -> str:
    """Renders `template`, a path inside the package, with `values`, which are escaped. Its script gets `data`."""
    library = resources.files("plotly").joinpath("package_data/plotly.min.js").read_text("utf-8")
    packed = base64.b64encode(gzip.compress(json.dumps(data, separators=(",", ":")).encode(), 6, mtime=0)).decode()
    return rendered(template, plotly=library, packed=packed, **values)

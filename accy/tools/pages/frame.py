"""Fills a page's template, which extends pages/frame.html."""

import base64
import gzip
import json
from importlib import resources
from typing import Any

from accy.support.templates import rendered


def page(template: str, data: Any, **values: Any) -> str:
    """`template` is a path inside the package. Its script gets `data`, and it gets `values`, which are escaped."""
    library = resources.files("plotly").joinpath("package_data/plotly.min.js").read_text("utf-8")
    packed = base64.b64encode(gzip.compress(json.dumps(data, separators=(",", ":")).encode(), 6, mtime=0)).decode()
    return rendered(template, plotly=library, packed=packed, **values)

"""A sweep's HTML page: the Pareto charts and the table."""

from collections.abc import Sequence
from pathlib import PurePath

from accy.tools.pages import frame
from accy.tools.sweep.tables import Row, columns
from accy.tools.sweep.workload import Workload


def page(workload: Workload, keys: Sequence[str], table: Sequence[Row]) -> str:
    return frame.page(
        "tools/sweep/page.html",
        {"keys": keys, "rows": table, "columns": [column._asdict() for column in columns(table)]},
        name=PurePath(workload.name).name,
        target=f"{workload.target} -O{workload.opt}",
        fixed={key: value for key, value in workload.base.settings.items() if key not in keys},
        rows=table,
    )

"""The page of a sweep."""

from collections.abc import Sequence
from pathlib import PurePath

from accy.tools.pages import frame
from accy.tools.sweep.subject import Subject
from accy.tools.sweep.tables import Row, columns


def page(subject: Subject, keys: Sequence[str], table: Sequence[Row]) -> str:
    return frame.page(
        "tools/sweep/page.html",
        {"keys": keys, "rows": table, "columns": [column._asdict() for column in columns(table)]},
        name=PurePath(subject.name).name,
        target=f"{subject.target} -O{subject.opt}",
        fixed={key: value for key, value in subject.base.settings.items() if key not in keys},
        rows=table,
    )

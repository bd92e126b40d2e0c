"""`--split-input-file` and `--verify-diagnostics`: test files with several programs and their expected errors."""

import re

from accy.support.diagnostics import CheckError, Error, Source, Span

SEPARATOR = re.compile(r"^(?://|#) -----$", re.MULTILINE)
EXPECTATION = re.compile(r"(?://|#)\s*expected-error\s*(?:@(?P<where>[+-]\d+|above|below))?\s*\{\{(?P<text>.*)\}\}")
OFFSETS = {"above": -1, "below": 1}


def split(source: Source) -> list[Source]:
    """Splits a source at its `-----` comments. Each part keeps its line numbers."""
    parts, lines_before = [], 0
    for text in SEPARATOR.split(source.text):
        parts.append(Source(source.name, "\n" * lines_before + text))
        lines_before += text.count("\n")
    return parts


def verify_diagnostics(source: Source, error: Error | None) -> None:
    """Raise unless `error` is just what the source's `expected-error {{text}}` comments say."""
    expected = [
        (number + (OFFSETS.get(match["where"]) or int(match["where"] or 0)), match["text"])
        for number, line in enumerate(source.text.split("\n"), 1)
        if (match := EXPECTATION.search(line))
    ]
    if error is not None:
        line = error.span.line if error.span else None
        met = [(number, text) for number, text in expected if line in (number, None) and text in error.message]
        if not met:
            raise CheckError(f"unexpected error: {error.message}", error.span)
        expected.remove(met[0])
    for number, text in expected:
        raise CheckError(f"expected an error here, with '{text}' in it", Span(source.name, number, 1, number + 1, 1))

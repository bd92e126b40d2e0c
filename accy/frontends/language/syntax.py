"""Parses source text to a lark tree, and turns lark's errors into messages for users."""

import unicodedata
from collections.abc import Iterator
from functools import cache

from lark import Lark, Token, Tree
from lark.exceptions import UnexpectedCharacters, UnexpectedToken
from lark.lark import PostLex

from accy.support.diagnostics import Error, Source, Span
from accy.support.limits import NESTING

Node = Tree[Token] | Token

CLOSERS = {"(": ")", "[": "]"}
RESERVED = {"INPUT", "CONST", "OUTPUT"}
# How an error describes each token that the parser expected, most informative first.
EXPECTATIONS = {
    "NUMBER": "an expression",
    "RPAR": "',' or ')'",
    "RSQB": "',' or ']'",
    "COLON": "':' and a type",
    "INPUT": "a statement",
    "_NEWLINE": "the end of the line",
    "EQUAL": "'='",
    "NAME": "a name",
    "LSQB": "'['",
}


class _BadBracket(Exception):
    def __init__(self, message: str, token: Token) -> None:
        self.message, self.token = message, token


class _Brackets(PostLex):
    """Drops the newlines inside brackets, and checks that brackets match."""

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        opened: list[Token] = []
        for token in stream:
            if token in CLOSERS:
                opened.append(token)
                if len(opened) > NESTING:
                    raise _BadBracket(f"brackets are nested more than {NESTING} deep", token)
            elif token in (")", "]"):
                if not opened:
                    raise _BadBracket(f"this '{token}' closes nothing", token)
                if CLOSERS[opener := opened.pop()] != token:
                    raise _BadBracket(f"this '{token}' does not match the '{opener}' on line {opener.line}", token)
            elif opened and token.type in RESERVED and token.column == 1:
                break
            if not (opened and token.type == "_NEWLINE"):
                yield token
        if opened:
            raise _BadBracket(f"this '{opened[-1]}' is never closed", opened[-1])


@cache
def _parser() -> Lark:
    return Lark.open_from_package(
        __package__,
        "grammar.lark",
        parser="lalr",
        lexer="basic",
        postlex=_Brackets(),
        propagate_positions=True,
    )


def span_of(node: Node, file: str) -> Span:
    position = node if isinstance(node, Token) else node.meta
    return Span(file, position.line or 1, position.column or 1, position.end_line or 1, position.end_column or 1)


def parse(source: Source) -> Tree[Token]:
    try:
        return _parser().parse(source.text + "\n")
    except _BadBracket as error:
        raise Error(error.message, span_of(error.token, source.name)) from None
    except UnexpectedCharacters as error:
        span = Span(source.name, error.line, error.column, error.line, error.column + 1)
        raise Error(_describe_character(error.char), span) from None
    except UnexpectedToken as error:
        token, accepted = error.token, error.accepts or error.expected
        found = "the end of the line" if token.type in ("_NEWLINE", "$END") else f"'{token}'"
        if token.type in RESERVED:
            found = f"the reserved word {found}"
        expected = next(text for name, text in EXPECTATIONS.items() if name in accepted)
        raise Error(f"expected {expected}, not {found}", span_of(token, source.name)) from None


def _describe_character(char: str) -> str:
    if char in "\ufffd\0":
        return "this is not UTF-8 text; save the file as UTF-8"
    if char in "\"'":
        return "this string is never closed"
    if char.isascii() and char.isprintable():
        return f"unexpected character '{char}'"
    return f"unexpected character U+{ord(char):04X} ({unicodedata.name(char, 'control').lower()})"

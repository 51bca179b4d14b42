"""Reading values as people type them. No code is run."""

import ast
import contextlib
import json
import re
import typing
from configparser import ConfigParser
from types import EllipsisType
from typing import Any

from fragile_plan.errors import InvalidValueError

# Yes, no, on, off, true, false, 1 and 0.
_SWITCHES = ConfigParser.BOOLEAN_STATES
# In much of the world these points part thousands, and in Python one of them begins a fraction.
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3})+")
_ROUND_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}\.000")
_MINUS_SIGN = "\N{MINUS SIGN}"


class _TruthInAnyCase(ast.NodeTransformer):
    """Reads the names true and false. Any other raises ``KeyError``, as it is no literal."""

    def visit_Name(self, node: ast.Name) -> ast.Constant:
        return ast.Constant({"true": True, "false": False}[node.id.lower()])


def read_literal(text: str) -> Any:
    """Read a Python or JSON literal. Anything else, such as ``0,5``, is the text itself."""
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text)
    try:
        expression = ast.parse(f"({text})", mode="eval")
        value = ast.literal_eval(_TruthInAnyCase().visit(expression))
    except (SyntaxError, ValueError, TypeError, LookupError, RecursionError):
        return text
    is_bracketed = text.lstrip().startswith("(")
    has_bare_commas = isinstance(value, tuple) and not is_bracketed
    may_be_negative = isinstance(value, int | float) and is_bracketed  # Accountants' (5) is -5.
    if has_bare_commas or may_be_negative or isinstance(value, complex | bytes | EllipsisType):
        return text
    return value


def read_as(name: str, text: str, hint: Any) -> Any:
    """Read the value of an option of the type ``hint``, or None if that is not known.

    What does not suit the type is returned all the same, for the option's own check to name.
    """
    kinds = typing.get_args(hint) or (hint,)
    word = text.strip()
    if float in kinds:
        return _read_number(word)
    if int in kinds:
        _check_unambiguous(name, word, _GROUPED)
        return _read_number(word)
    if bool in kinds and word.lower() in _SWITCHES:
        return _SWITCHES[word.lower()]
    # 9.810 is surely a fraction, but 10.000 would be taken for a count of ten.
    _check_unambiguous(name, word, _ROUND_THOUSANDS)
    return read_literal(text)


def _check_unambiguous(name: str, word: str, ambiguous: re.Pattern[str]) -> None:
    if ambiguous.fullmatch(word):
        raise InvalidValueError(
            f"{name}={word} is ambiguous, since a point may part thousands. Write "
            f"{word.replace('.', '')} or {word.partition('.')[0]}."
        )


def _read_number(word: str) -> Any:
    """Read a number as ``int`` and ``float`` do, which take ``007`` and ``inf``."""
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(word.replace(_MINUS_SIGN, "-"))
    return read_literal(word)


def read_list(name: str, text: str) -> list[Any]:
    """Read numbers, switches and Nones: ``1,2``, ``1 2``, ``1:2``, ``[1 2]`` or a literal."""
    literal = read_literal(text)
    if isinstance(literal, list | tuple):
        return list(literal)
    inside = text.strip().strip("[]()")
    # Only one kind of mark parts entries, so that 0,5;1,5 is not read as four of them.
    mark = next((mark for mark in ",;:" if mark in inside), None)
    words = inside.split(mark)
    try:
        return [_read_entry(word.strip().lower()) for word in words or [""]]
    except ValueError as error:
        raise InvalidValueError(f"{name}={text!r}: write numbers with commas, as -5,5.") from error


def _read_entry(word: str) -> float | bool | None:
    if word in ("none", "null"):
        return None
    if word.isalpha() and word in _SWITCHES:
        return _SWITCHES[word]
    return float(word.replace(_MINUS_SIGN, "-"))

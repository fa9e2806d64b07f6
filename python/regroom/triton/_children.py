"""`REGROOM_TRITON`, which holds the arguments of `regroom.triton.enable` in words, such as `max_regs=64,verbose`.

A user sets it to switch the hook on, and `enable` sets it for the program's children.
"""

import multiprocessing
import os
import shlex
from collections.abc import Mapping
from typing import Any

from _regroom_startup import OFF, VARIABLE, ForMultiprocessing, ignore_variable

from .._errors import RegroomError, RegroomWarning

_ON = ("1", "y", "yes", "t", "true", "on")
_SWITCHES = ("auto", "no_spills", "strict", "verbose")
_NUMBERS = ("max_regs", "blocks_per_sm")
_TEXTS = ("function", "strategy", "slab", "config")

#: The value of the variable that describes the hook of this process.
_in_effect: str | None = None


def to_words(arguments: Mapping[str, Any]) -> str:
    words = []
    for name, value in arguments.items():
        if value is not None:
            words.append(f"{name}={int(bool(value)) if name in _SWITCHES else _quoted(str(value))}")
    return ",".join(words)


def _quoted(value: str) -> str:
    # A shell needs no quotes around a comma, but here it ends a word.
    quoted = shlex.quote(value)
    return f"'{value}'" if quoted == value and "," in value else quoted


def from_words(text: str) -> dict[str, Any]:
    """Returns the arguments of `enable`, which checks their values. Raises `ValueError` for a word that is none."""
    words = shlex.shlex(text, posix=True)
    words.whitespace += ","
    words.whitespace_split = True
    words.commenters = ""

    arguments: dict[str, Any] = {}
    for word in words:
        name, has_value, value = word.partition("=")
        name = name.lower().removeprefix("--").replace("-", "_")
        if name in _ON and not has_value:
            continue
        if name in _SWITCHES and value.lower() in _ON + OFF:
            arguments[name] = not has_value or value.lower() in _ON
        elif name in _NUMBERS and has_value:
            arguments[name] = int(value) if value.isdecimal() else value
        elif name in _TEXTS and has_value:
            arguments[name] = os.path.expanduser(value) if name == "config" else value
        else:
            known = ["1", *_SWITCHES, *(f"{name}=N" for name in _NUMBERS), *(f"{name}=..." for name in _TEXTS)]
            raise ValueError(f"`{word}` is none of {', '.join(known)}")
    return arguments


def announce(arguments: Mapping[str, Any] | None) -> None:
    """Has the children that start from now on call `enable` with these arguments, or not at all."""
    global _in_effect
    if arguments is None:
        _in_effect = None
        os.environ.pop(VARIABLE, None)
    else:
        _in_effect = os.environ[VARIABLE] = to_words(arguments)
    # `multiprocessing` pickles this table for each child.
    multiprocessing.current_process()._config["regroom"] = ForMultiprocessing()  # type: ignore[attr-defined]


def follow_variable() -> None:
    """Switches the hook on or off as the variable says. A bad value gives a warning, and never an exception."""
    from . import disable, enable

    text = os.environ.get(VARIABLE, "")
    if text.strip().lower() in OFF:
        if _in_effect is not None:
            disable()
    elif text != _in_effect:
        try:
            enable(**from_words(text))
        except (ValueError, RegroomError, RegroomWarning) as error:
            disable()
            ignore_variable(text, error, RegroomWarning)

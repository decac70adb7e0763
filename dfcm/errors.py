"""Exception and warning classes, and helpers for their messages."""

import difflib
import re
from collections.abc import Iterable

from dfcm.spelling import translate_options


class DfcmError(Exception):
    """Base class of dfcm's errors. The message states the cause and how to fix it.

    ``str(error)`` names Python parameters, and `format_message` names command-line options.
    """

    def format_message(self) -> str:
        """Return the untranslated message. Subclasses that compose their message override this."""
        return super().__str__()

    def __str__(self) -> str:
        return translate_options(self.format_message())


class InputError(DfcmError, ValueError):
    """A parameter or the input data is invalid."""


class ClusterError(DfcmError, RuntimeError):
    """The Dask cluster is unreachable, misconfigured or has lost its workers."""


class DfcmWarning(UserWarning):
    """A result may be unreliable, for example because two centers have merged."""

    def __str__(self) -> str:
        return translate_options(super().__str__())


class InvalidCellError(Exception):
    """A cell does not match its column's type. The caller adds the file and line number."""

    def __init__(self, row: int, problem: str, column: str | None = None) -> None:
        self.row, self.problem, self.column = row, problem, column


def get_cli_message(error: BaseException) -> str:
    """Return the message of `error` with command-line options untranslated.

    Use it for the terminal, for status files, and to embed one error's message in another's.
    """
    return error.format_message() if isinstance(error, DfcmError) else str(error)


def suggest_name(word: str, choices: Iterable[str]) -> str:
    """Return " Did you mean ...?" with the choice closest to `word`, or "" if none is close."""
    by_folded = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[matches[0]]!r}?" if matches else ""


def escape_control_characters(text: str) -> str:
    """Escape the control characters in `text`, which a terminal would interpret."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)

"""The failures that a user can put right."""

from collections.abc import Iterable
from difflib import get_close_matches


class VoltsieveError(Exception):
    """An expected failure. Its message gives the cause and the remedy, and is shown without a traceback."""


def unknown_name(kind: str, name: str, valid: Iterable[str]) -> VoltsieveError:
    """The error for a misspelt name, which offers the nearest valid one."""
    choices = sorted(valid)
    nearest = get_close_matches(name, choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return VoltsieveError(f"Unknown {kind} {name!r}.{hint} Valid: {', '.join(choices) or 'none'}.")

"""The registry of denoising methods. A new method is one module or folder, and one line here."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from voltsieve.errors import VoltsieveError, unknown_name
from voltsieve.methods import classical, deepcad, pmd, sieve, support
from voltsieve.methods.base import Method

DEFAULT_METHOD = "sieve"
METHODS = {
    method.name: method for method in (sieve.METHOD, support.METHOD, deepcad.METHOD, pmd.METHOD, *classical.METHODS)
}


def find_method(name: str) -> Method:
    if name not in METHODS:
        raise unknown_name("method", name, METHODS)
    return METHODS[name]


def choose_method(name: str | None, options: Mapping[str, Any]) -> Method:
    """The method that the options' `model` was trained for, else the one named, else the default."""
    if options.get("model") is None:
        return find_method(name or DEFAULT_METHOD)
    from voltsieve.methods.learned.files import method_of

    path = Path(options["model"])
    own = method_of(path)
    if name is not None and find_method(name).name != own:
        raise VoltsieveError(f"{path} is a model for {own}, not for {name}. Leave out --method.")
    return find_method(own)

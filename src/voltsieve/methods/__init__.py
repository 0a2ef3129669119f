"""The registry of denoising methods. A new method is one module or folder, and one line here."""

from voltsieve.errors import unknown_name
from voltsieve.methods import sieve
from voltsieve.methods.base import Method

METHODS = {method.name: method for method in (sieve.METHOD,)}


def find_method(name: str) -> Method:
    if name not in METHODS:
        raise unknown_name("method", name, METHODS)
    return METHODS[name]

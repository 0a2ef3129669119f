"""Reading and writing movies, one module per format."""

from voltsieve.io.opening import open_movie
from voltsieve.io.saving import check_output, write_movie

__all__ = ["check_output", "open_movie", "write_movie"]

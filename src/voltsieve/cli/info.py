"""`voltsieve info`."""

from json import dumps
from pathlib import Path


def info(input: Path, /, *, json: bool = False) -> None:
    """Show a movie's size, frame rate and noise.

    Parameters
    ----------
    input
        The movie.
    json
        Print JSON.
    """
    from voltsieve.io import open_movie

    movie = open_movie(input)
    facts = dict(zip(("frames", "height", "width"), movie.shape, strict=True))
    print(dumps(facts | {"dtype": str(movie.dtype), "rate": movie.rate}))

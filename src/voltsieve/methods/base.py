"""What a method is, and how its options are checked."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict, ValidationError

from voltsieve.errors import VoltsieveError, unknown_name

if TYPE_CHECKING:
    from voltsieve.engine.executor import Executor
    from voltsieve.movie import Movie


class Options(BaseModel):
    """A method's settings. Flags, help and forms derive from the fields and their descriptions."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


@dataclass(frozen=True)
class Method:
    """A denoiser, described without importing it, so that listing methods does not load torch."""

    name: str
    summary: str
    function: str
    """Where `function(movie, options, executor) -> Movie` lives, as 'module:name'. Its result is lazy and float32."""
    options: type[Options] = Options
    min_frames: int = 1

    def parse_options(self, values: Mapping[str, Any]) -> Options:
        """Checked options from values or their text."""
        try:
            return self.options.model_validate(values)
        except ValidationError as error:
            problem = error.errors()[0]
            name = str(problem["loc"][0]) if problem["loc"] else "options"
            if problem["type"] == "extra_forbidden":
                raise unknown_name(f"option of {self.name}", name, self.options.model_fields) from None
            raise VoltsieveError(f"{self.name} cannot take {name}={problem['input']!r}. {problem['msg']}.") from None

    def run(self, movie: "Movie", options: Options, executor: "Executor") -> "Movie":
        if len(movie) < self.min_frames:
            raise VoltsieveError(
                f"{self.name} needs at least {self.min_frames} frames, and this movie has {len(movie)}. "
                "Give it a longer recording."
            )
        function: Callable[[Movie, Options, Executor], Movie] = resolve_name(self.function)
        return function(movie, options, executor)

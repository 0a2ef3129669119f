"""Reporting how far a step has come."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

ProgressCallback = Callable[[str, float, float], None]
"""Called with a step's label, the work done and its total. An exception that it raises cancels the work."""


@contextmanager
def track(progress: bool | ProgressCallback, label: str, total: float) -> Iterator[Callable[[float], None]]:
    """A function to call with the work done so far. `progress=True` draws a bar, with time left, on standard error."""
    if callable(progress):
        yield lambda done: progress(label, done, total)
    elif progress:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

        columns = TextColumn("{task.description:12}", markup=False), BarColumn(), TaskProgressColumn()
        time_left = TimeRemainingColumn(elapsed_when_finished=True)
        with Progress(*columns, time_left, console=Console(stderr=True), refresh_per_second=4) as bar:
            update = partial(bar.update, bar.add_task(label, total=total))
            yield lambda done: update(completed=done)
    else:
        yield lambda done: None

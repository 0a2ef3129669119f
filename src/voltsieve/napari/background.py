"""Work that runs beside the window, reports its progress, and can be cancelled."""

import atexit
import threading
import traceback
from collections.abc import Callable
from typing import Any

from qtpy.QtCore import QObject, Qt, Signal
from qtpy.QtWidgets import QLabel

from voltsieve.engine.progress import ProgressCallback
from voltsieve.errors import VoltsieveError


class _CancelledError(Exception):
    pass


class Job(QObject):
    """Calls `work(progress)` on a thread. The signals arrive on the window's thread."""

    progressed = Signal(str, float)
    """A step's label, and the share of it that is done."""
    ended = Signal(object, str)
    """The result and no message, or None and the message for the user."""

    def __init__(self, work: Callable[[ProgressCallback], Any]) -> None:
        super().__init__()
        self._work, self._cancelled, self._running = work, threading.Event(), False
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self) -> None:
        self._running = True
        # Closing napari then lets an unfinished output clean up after itself.
        atexit.register(self._stop)
        self._thread.start()

    def cancel(self) -> None:
        self._cancelled.set()

    def _stop(self) -> None:
        self.blockSignals(True)
        self.cancel()
        self._thread.join()

    def _report(self, label: str, done: float, total: float) -> None:
        # A lazy result may keep this callback, and must stay readable.
        if self._running:
            if self._cancelled.is_set():
                raise _CancelledError
            self.progressed.emit(label, done / (total or 1))

    def _run(self) -> None:
        result, message = None, ""
        try:
            result = self._work(self._report)
        except _CancelledError:
            message = "Cancelled."
        except (VoltsieveError, OSError) as error:
            message = str(error)
        except Exception as error:
            traceback.print_exc()
            message = f"voltsieve failed with {error!r}. The terminal has the details."
        self._running = False
        self.ended.emit(result, message)
        atexit.unregister(self._stop)


def message_label(text: str = "") -> QLabel:
    """A label for messages, which shows names as they are typed even if they look like HTML."""
    label = QLabel(text)
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    label.setWordWrap(True)
    return label

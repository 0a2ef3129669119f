"""The panel that plots the raw and denoised traces of a pixel or a drawn region."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.backends.backend_qtagg import FigureCanvasQTAgg, NavigationToolbar2QT
from matplotlib.figure import Figure
from napari import Viewer
from napari.layers import Image, Shapes
from qtpy.QtWidgets import QFrame, QHBoxLayout, QPushButton, QVBoxLayout, QWidget
from skimage.draw import polygon2mask

from voltsieve.analysis.rois import Rois
from voltsieve.analysis.traces import extract_traces
from voltsieve.engine.executor import Executor
from voltsieve.engine.progress import ProgressCallback
from voltsieve.io.views import CroppedMovie
from voltsieve.movie import Movie
from voltsieve.napari.background import Job, message_label
from voltsieve.napari.layers import RAW, is_movie, movie_of

_COLOURS = ("#9aa0a6", "#ffb000", "#56b4e9", "#009e73")
_BACKGROUND, _INK = "#262930", "#f0f1f2"


class TracesWidget(QWidget):
    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__()
        self._viewer = napari_viewer
        self._plotted: tuple[Image, float] | None = None
        self._waiting: Job | None = None
        self.job: Job | None = None
        self.canvas = FigureCanvasQTAgg(Figure((8, 1.9), facecolor=_BACKGROUND, layout="constrained"))
        self.canvas.setMinimumHeight(190)
        self.axes = self.canvas.figure.add_subplot(facecolor=_BACKGROUND)
        self.axes.tick_params(colors=_INK, labelsize=8)
        self.axes.spines[:].set_color(_COLOURS[0])
        # Redrawing the plot at each step of the slider would be slower than showing the frame.
        self.marker = QFrame(self.canvas)
        self.marker.setStyleSheet(f"background: {_INK}")
        self.marker.hide()
        self.message, self.draw_button = message_label("Click a pixel, or draw a ROI."), QPushButton("Draw ROI")
        top = QHBoxLayout()
        top.addWidget(self.draw_button)
        top.addWidget(self.message, 1)
        top.addWidget(NavigationToolbar2QT(self.canvas, self, coordinates=False))
        rows = QVBoxLayout(self)
        rows.addLayout(top)
        rows.addWidget(self.canvas, 1)
        self.draw_button.clicked.connect(self._draw)
        self.canvas.mpl_connect("draw_event", lambda _: self._move_marker())
        napari_viewer.dims.events.point.connect(self._move_marker)
        napari_viewer.layers.events.inserted.connect(self._watch_shapes)
        self._watch_shapes()

    def showEvent(self, event: Any) -> None:
        if self._click not in self._viewer.mouse_drag_callbacks:
            self._viewer.mouse_drag_callbacks.append(self._click)
        super().showEvent(event)

    def hideEvent(self, event: Any) -> None:
        if self._click in self._viewer.mouse_drag_callbacks:
            self._viewer.mouse_drag_callbacks.remove(self._click)
        super().hideEvent(event)

    def _watch_shapes(self) -> None:
        for layer in self._viewer.layers:
            if isinstance(layer, Shapes):
                layer.events.data.connect(self._shape_changed)

    def _draw(self) -> None:
        shapes = next((layer for layer in self._viewer.layers if isinstance(layer, Shapes)), None)
        if shapes is None:
            shapes = self._viewer.add_shapes(name="ROIs", ndim=2, face_color="transparent", edge_color=_COLOURS[2])
        self._viewer.layers.move(self._viewer.layers.index(shapes), len(self._viewer.layers))
        self._viewer.layers.selection.active, shapes.mode = shapes, "add_ellipse"

    def _click(self, viewer: Viewer, event: Any) -> Iterator[None]:
        pressed, position, active = np.array(event.pos), event.position, viewer.layers.selection.active
        yield
        while event.type == "mouse_move":
            yield
        drawing = active is not None and active.mode != "pan_zoom"
        if not drawing and np.abs(event.pos - pressed).max() < 3 and (layer := self._shown()):
            y, x = np.round(layer.world_to_data(position)[-2:]).astype(int)
            mask = np.zeros(layer.level_shapes[0][-2:], bool)
            if 0 <= y < mask.shape[0] and 0 <= x < mask.shape[1]:
                mask[y, x] = True
            self._trace(layer, mask)

    def _shape_changed(self, event: Any) -> None:
        shapes, layer = event.source, self._shown()
        if event.action not in ("added", "changed") or not (shapes.nshapes and layer and self.isVisible()):
            return
        at = event.data_indices[-1] if len(event.data_indices) else -1
        corners = np.array(
            [layer.world_to_data((0, *shapes.data_to_world(point)[-2:]))[-2:] for point in shapes.data[at]]
        )
        if shapes.shape_type[at] == "ellipse":
            turn = np.linspace(0, 2 * np.pi, 64)[:, None]
            corners = (
                corners.mean(0)
                + (np.cos(turn) * (corners[1] - corners[0]) + np.sin(turn) * (corners[3] - corners[0])) / 2
            )
        self._trace(layer, polygon2mask(tuple(layer.level_shapes[0][-2:]), corners))

    def _shown(self) -> Image | None:
        """The top denoised layer, or else the top movie that is visible."""
        movies = [layer for layer in reversed(self._viewer.layers) if is_movie(layer)]
        candidates = [layer for layer in movies if RAW in layer.metadata] + [layer for layer in movies if layer.visible]
        return next(iter(candidates), None)

    def _movies(self, layer: Image) -> dict[str, Any]:
        if RAW in layer.metadata:
            return {"raw": layer.metadata[RAW], "denoised": layer.data}
        # A raw and a denoised movie that were opened from files.
        alike = [
            one for one in self._viewer.layers if is_movie(one) and one.visible and one.data.shape == layer.data.shape
        ]
        return {one.name: movie_of(one) for one in alike[-len(_COLOURS) :]}

    def _trace(self, layer: Image, mask: np.ndarray) -> None:
        if not mask.any():
            self.message.setText(f"That holds no pixel of {layer.name}.")
            return
        movies = self._movies(layer)
        y, x = np.argwhere(mask).mean(0) + np.divide(layer.translate, layer.scale)[-2:]
        title = f"{'Pixel' if mask.sum() == 1 else f'{mask.sum()} pixels'} at row {y:.0f}, column {x:.0f}"

        def work(progress: ProgressCallback) -> tuple[Any, ...]:
            traces = {name: _mean_trace(movie, mask, progress) for name, movie in movies.items()}
            return layer, title, traces, next(iter(movies.values())).rate

        # Only the latest request matters, and one at a time is read.
        self._waiting = Job(work)
        self.message.setText("Reading...")
        if self.job:
            self.job.cancel()
        else:
            self._start_waiting()

    def _start_waiting(self) -> None:
        self.job, self._waiting = self._waiting, None
        if self.job:
            self.job.ended.connect(self._end)
            self.job.start()

    def _end(self, result: Any, message: str) -> None:
        if not self._waiting:
            self.message.setText(message)
            if not message:
                self._plot(*result)
        self._start_waiting()

    def _plot(self, layer: Image, title: str, traces: dict[str, np.ndarray], rate: float | None) -> None:
        self.axes.clear()
        first = layer.translate[0] / layer.scale[0]
        for trace, colour in zip(traces.values(), _COLOURS, strict=False):
            self.axes.plot((first + np.arange(len(trace))) / (rate or 1), trace, color=colour, linewidth=0.8)
        self.axes.margins(x=0)
        self.axes.set_xlabel("Time (s)" if rate else "Frame", color=_INK, fontsize=8)
        style = {"frameon": False, "labelcolor": _INK, "fontsize": 8, "ncols": len(traces), "borderaxespad": 0}
        legend = self.axes.legend(self.axes.lines, list(traces), loc="lower right", bbox_to_anchor=(1, 1), **style)
        for text in legend.texts:
            text.set_parse_math(False)
        self._plotted = layer, rate or 1
        self.message.setText(title)
        self.canvas.draw_idle()

    def _move_marker(self) -> None:
        if self._plotted is None or self._viewer.dims.ndim < 3:
            return
        layer, rate = self._plotted
        x = self.axes.transData.transform((self._viewer.dims.point[-3] / layer.scale[0] / rate, 0))[0]
        box, ratio = self.axes.bbox, self.canvas.device_pixel_ratio
        self.marker.setGeometry(int(x / ratio), int(self.canvas.height() - box.y1 / ratio), 1, int(box.height / ratio))
        self.marker.setVisible(bool(box.x0 <= x <= box.x1))


def _mean_trace(movie: Movie, mask: np.ndarray, progress: ProgressCallback) -> np.ndarray:
    """The mean of a (y, x) mask's pixels in each frame, reading only the rectangle around them."""
    rows, columns = (slice(at.min(), at.max() + 1) for at in np.nonzero(mask))
    rois = Rois.from_masks(mask[None, rows, columns])
    return extract_traces(CroppedMovie(movie, rows=rows, columns=columns), rois, Executor(progress=progress))[0]

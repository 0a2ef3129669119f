"""The panel for files that need more than their name."""

from napari import Viewer
from qtpy.QtWidgets import QFileDialog, QFormLayout, QLineEdit, QPushButton, QWidget

from voltsieve.errors import VoltsieveError
from voltsieve.napari.background import message_label
from voltsieve.napari.layers import read_layers

# The keywords of `voltsieve.open`, each with its type and an example.
_KEYWORDS = {
    "rate": (float, "1000"),
    "frames": (str, "0:2000"),
    "crop": (str, "0:64,128:256"),
    "channel": (int, "0"),
    "plane": (int, "0"),
    "position": (int, "0"),
    "axes": (str, "yxt"),
    "dataset": (str, "run1/movie"),
    "shape": (str, "128 512"),
    "dtype": (str, "uint16"),
    "offset": (int, "0"),
}


class OpenWidget(QWidget):
    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__()
        self._viewer, self.path, self.message = napari_viewer, QLineEdit(), message_label()
        self.editors = {name: QLineEdit(placeholderText=f"such as {like}") for name, (_, like) in _KEYWORDS.items()}
        browse, self.open_button = QPushButton("Browse..."), QPushButton("Open")
        rows = QFormLayout(self)
        rows.addRow("File or folder", self.path)
        rows.addRow("", browse)
        for name, editor in self.editors.items():
            rows.addRow(name.capitalize(), editor)
        rows.addRow(self.open_button)
        rows.addRow(self.message)
        browse.clicked.connect(lambda: self.path.setText(QFileDialog.getOpenFileName(self)[0] or self.path.text()))
        self.open_button.clicked.connect(self._open)

    def _open(self) -> None:
        entered = {name: text for name, editor in self.editors.items() if (text := editor.text().strip())}
        try:
            keywords = {name: _KEYWORDS[name][0](text) for name, text in entered.items()}
            # Windows puts quotes around a copied path.
            for movie, settings, _ in read_layers(self.path.text().strip().strip('"'), **keywords):
                self._viewer.add_image(movie, **settings)
            self.message.clear()
        except VoltsieveError as error:
            self.message.setText(str(error))
        except ValueError as error:
            self.message.setText(f"A field needs a number: {error}.")

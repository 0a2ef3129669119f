"""A form made from a method's options."""

from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo
from qtpy.QtWidgets import QCheckBox, QComboBox, QFormLayout, QLineEdit, QWidget

from voltsieve.methods.base import Options

Editor = QCheckBox | QComboBox | QLineEdit


class OptionsForm(QWidget):
    """One row for each option. Numbers are typed as text, and the method checks them as it does flags."""

    def __init__(self, options: type[Options]) -> None:
        super().__init__()
        rows = QFormLayout(self)
        rows.setContentsMargins(0, 0, 0, 0)
        self.editors = {name: _editor(field) for name, field in options.model_fields.items()}
        for name, editor in self.editors.items():
            editor.setToolTip(options.model_fields[name].description or "")
            rows.addRow(name.replace("_", " ").capitalize(), editor)

    def values(self) -> dict[str, Any]:
        """What was entered. A blank keeps the default."""
        entered = {name: _value(editor) for name, editor in self.editors.items()}
        return {name: value for name, value in entered.items() if value != ""}


def _editor(field: FieldInfo) -> Editor:
    if field.annotation is bool:
        box = QCheckBox()
        box.setChecked(field.default is True)
        return box
    if get_origin(field.annotation) is Literal:
        menu = QComboBox()
        for choice in get_args(field.annotation):
            menu.addItem(str(choice), choice)
        menu.setCurrentText(str(field.default))
        return menu
    line = QLineEdit()
    line.setPlaceholderText("required" if field.is_required() else "" if field.default is None else str(field.default))
    return line


def _value(editor: Editor) -> Any:
    if isinstance(editor, QCheckBox):
        return editor.isChecked()
    return editor.currentData() if isinstance(editor, QComboBox) else editor.text().strip()

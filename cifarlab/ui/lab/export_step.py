"""Write the model, its report or its settings to a file."""

from pathlib import Path
from typing import Any

import ipywidgets as widgets

from cifarlab import markup
from cifarlab.ui.lab.step import LabStep
from cifarlab.ui.parts import button, field_grid, labelled, row, show_if

KINDS = {  # What each ending holds, and the run's method that writes it.
    ".onnx": ("The model, as ONNX: for any language", "export"),
    ".pt2": ("The model, for PyTorch alone", "export"),
    ".html": ("The report, as one web page", "save_report"),
    ".yaml": ("The settings, to repeat the run", "save_config"),
}


class ExportStep(LabStep):
    about = "Take the model elsewhere. Its file holds the preprocessing and the class names, and needs no cifarlab."

    def controls(self) -> list[widgets.Widget]:
        self.kind = widgets.Dropdown(options=[(words, ending) for ending, (words, _) in KINDS.items()])
        self.file = self.bound(widgets.Text(), "file")
        self.save_button = button("Export", self.save, icon="download", button_style="primary")
        self.replace_button = button("Replace it", lambda: self.save(replace=True), button_style="warning")
        show_if(self.replace_button, False)
        self._target: Any = None
        fields = [labelled("What", self.bound(self.kind, "ending")), labelled("File", self.file)]
        return [field_grid(fields, 300), row(self.save_button, self.replace_button)]

    @property
    def path(self) -> str:
        choices = self.state.choices
        typed = Path(choices.file.strip() or self._usual_path)
        stem = typed.with_suffix("") if typed.suffix.lower() in KINDS else typed
        return stem.as_posix() + choices.ending

    @property
    def _usual_path(self) -> str:
        return f"exports/{self.state.run}{self.state.choices.ending}"

    def save(self, replace: bool = False) -> None:
        name, path, method = self.state.run, self.path, KINDS[self.state.choices.ending][1]
        must_ask = Path(path).expanduser().exists() and not replace
        show_if(self.replace_button, must_ask)
        self.draw(markup.alarm(f"{path} exists. Replace it, or type another name." * must_ask))

        def write() -> str:
            run = self.state.open_run(str(name), with_data=method == "save_report")
            written = Path(getattr(run, method)(path))
            return markup.page(markup.note(f"Wrote {path} ({written.stat().st_size / 1000:,.0f} kB)."))

        if not must_ask:
            self.errand.start(f"Writing {path}", write, self.draw)

    def refresh(self) -> None:
        self.file.placeholder = self._usual_path
        if self._target != (target := (self.state.run, self.path)):  # What was said was of another file.
            self._target, self.result.children = target, []
            show_if(self.replace_button, False)
            if not self.errand.busy:
                self.errand.drop()
        super().refresh()

    def lines(self) -> list[str]:
        method = KINDS[self.state.choices.ending][1]
        return [self.state.opening_code(with_data=method == "save_report"), f"run.{method}({self.path!r})"]

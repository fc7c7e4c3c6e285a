"""Try the model on new pictures."""

from pathlib import Path
from typing import Any

import ipywidgets as widgets
import numpy as np
from xxhash import xxh3_64

from cifarlab import markup
from cifarlab.data.display import picture_grid
from cifarlab.files import building
from cifarlab.ui.errand import Errand
from cifarlab.ui.gallery import Gallery
from cifarlab.ui.lab.step import LabStep
from cifarlab.ui.parts import button, labelled, row

UPLOAD_HINT = "Jupyter takes about 10 MB at a time. For more, put them in a folder and give its path."


class PredictStep(LabStep):
    about = f"Upload pictures that the model has never seen. {UPLOAD_HINT}"
    doing = "Predicting"

    def controls(self) -> list[widgets.Widget]:
        self.table: Any = None
        self._asked = 0  # A folder may be asked for again, once pictures have been added.
        self.upload = widgets.FileUpload(accept="image/*", multiple=True, description="Upload pictures")
        self.upload.layout.width, self.upload.button_style = "auto", "primary"
        self.upload.observe(lambda _: self._uploaded(), "value")
        self.path = labelled("or a folder or file", widgets.Text(self.state.choices.pictures), key="pictures")
        self.path.layout.flex, self.path.layout.margin = "1 1 240px", "0 0 2px 8px"
        self.predict_button = button("Predict", lambda: self._ask(self.path.value.strip().strip('"')))
        self.heat = widgets.ToggleButton(description="Heat maps", icon="fire", layout={"width": "auto"})
        self.gallery = Gallery(doing="Drawing")
        return [row(self.upload, self.path, self.predict_button, self.bound(self.heat, "heat_maps"))]

    @property
    def errands(self) -> list[Errand]:
        return [self.errand, self.gallery.errand]

    def _uploaded(self) -> None:
        value = self.upload.value
        if isinstance(value, dict):  # ipywidgets 7
            value = [{"name": name, "content": file["content"]} for name, file in value.items()]
        if files := {Path(file["name"]).name: bytes(file["content"]) for file in value}:
            self.errand.start("Saving the pictures", lambda: self._save(files), self._ask)

    def _save(self, files: dict[str, bytes]) -> str:
        """They are kept, so that the code runs and a restart finds them. Hidden folders never make a class."""
        contents = xxh3_64(b"".join(name.encode() + content for name, content in files.items()))
        folder = self.state.drafts.folder / ".uploads" / contents.hexdigest()[:8]
        with building(folder) as draft:
            for name, content in files.items():
                (draft / name).write_bytes(content)
        return (folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder).as_posix()

    def _ask(self, path: str) -> None:
        self.path.value, self._asked = path, self._asked + 1
        self.state.choose(pictures=path)

    def subject(self) -> Any:
        choices = self.state.choices
        return (
            (self.state.weights, choices.pictures, choices.heat_maps, self._asked)
            if choices.pictures
            else None
        )

    def work(self) -> tuple[Any, Any, Any]:
        from cifarlab.analysis.examples import read_examples

        run, path = self.state.open_run(str(self.state.run)), self.state.choices.pictures
        examples = read_examples(run.predictor, path, self.state.root)
        return run, examples, run.predict(path)

    def draw(self, outcome: tuple[Any, Any, Any]) -> None:
        run, examples, table = outcome

        def answers(page: slice) -> markup.Html:
            rows = np.arange(len(table))[page]
            if self.state.choices.heat_maps:
                return run.explain(examples.subset(rows)).html(len(rows))
            return picture_grid(examples, rows, [_caption(table.iloc[index]) for index in rows])

        self.table, self.result.children = table, [self.gallery.widget]
        self.gallery.show(f"What {run.name} says", len(table), answers)

    def lines(self) -> list[str]:
        choices = self.state.choices
        heat = [f"heat_maps = run.explain({choices.pictures!r})"] * choices.heat_maps
        return (
            [self.state.opening_code(), *heat, f"run.predict({choices.pictures!r})"]
            if choices.pictures
            else []
        )


def _caption(answer: Any) -> list[Any]:
    if "label" in answer:
        return [markup.tag("b", answer["label"]), f"{answer['confidence']:.0%} sure"]
    return [f"{value:.4g}" for value in answer.drop("id")]

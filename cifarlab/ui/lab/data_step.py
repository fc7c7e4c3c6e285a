"""Choose the data, and see what is wrong with it."""

from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import ipywidgets as widgets

from cifarlab import markup
from cifarlab.data.dataset import Data
from cifarlab.data.ingest.options import OPTIONS
from cifarlab.files import RUN_FOLDERS
from cifarlab.ui.lab.step import LabStep
from cifarlab.ui.parts import button, field_grid, labelled, row, titled

NAMED_SETS = ("digits", "mnist", "fashion-mnist", "cifar10", "cifar100")
OUR_FOLDERS = {*RUN_FOLDERS, "drafts", "exports", "searches", "tensorboard", "__pycache__"}
ENDINGS = (".zip", ".tar", ".gz", ".npz", ".csv", ".parquet")
MOST_LOOKED_AT = 500
MEANINGS = {
    "labels": "a table of labels, if they are kept apart from the pictures",
    "val": "a folder or file of validation pictures",
    "test": "a folder or file of test pictures",
} | {key: option["meaning"] for key, option in OPTIONS.items()}
LABELS = {"labels": "Table of labels", "val": "Validation pictures", "test": "Test pictures"}
TRUTHS = {"true": True, "yes": True, "false": False, "no": False}


class DataStep(LabStep):
    about = (
        "Give a folder with a subfolder of pictures for each class, a zip of one, or a table. "
        "To try things out, type digits."
    )
    doing, needs = "Reading and checking the pictures", "nothing"

    def controls(self) -> list[widgets.Widget]:
        self._loads = 0  # The same folder may be loaded again, once it has been mended.
        what = widgets.Combobox(options=[*_nearby(), *NAMED_SETS], placeholder="such as photos/")
        self.fields = {"what": labelled("Folder, file or named set", what, key="data")}
        for key, meaning in MEANINGS.items():
            label = LABELS.get(key, key.replace("_", " ").capitalize())
            self.fields[key] = labelled(
                label, widgets.Text(placeholder=meaning), f"{key}: {meaning}", f"data-{key}"
            )
        for key, field in self.fields.items():
            field.value = self.state.choices.typed.get(key, "")
            field.observe(lambda _: self.state.choose(typed=self._typed()), "value")
        self.load_button = button("Load", self.load, icon="folder-open", button_style="primary")
        self.hint = widgets.HTML()
        options = field_grid([self.fields[key] for key in MEANINGS], 380)
        more = titled(widgets.Accordion([options], selected_index=None), ["How to read it"])
        what.layout.flex = "1 1 240px"
        return [row(what, self.load_button), more, self.hint]

    def load(self) -> None:
        if "what" in self._typed():
            self._loads += 1
            self.state.choose(request=self._request())

    def _typed(self) -> dict[str, str]:
        return {key: text for key, field in self.fields.items() if (text := field.value.strip())}

    def _request(self) -> dict[str, Any]:
        typed = self._typed()
        request = {key: TRUTHS.get(text.lower(), text) for key, text in typed.items()}
        # Windows copies a path with quotes around it.
        return request | {key: typed[key].strip('"') for key in ("what", *LABELS) if key in typed}

    def refresh(self) -> None:
        if self.subject() != self._subject:
            self.state.use_data(None)
        self.load_button.disabled = "what" not in self._typed()
        is_stale = self.state.data and self._typed() and self._request() != self.state.choices.request
        stale = markup.note("Press Load to use what you have typed. Below is the data that is in use.")
        self.hint.value = markup.page(stale) if is_stale else ""
        super().refresh()

    def subject(self) -> Any:
        return (self.state.choices.request, self._loads) if self.state.wants_data else None

    def work(self) -> tuple[Data, str]:
        data = self.state.load()
        skipped = markup.table(("file", "why"), islice(data.skipped.items(), MOST_LOOKED_AT), left=2)
        reasons = markup.folded("Why files were skipped", skipped) if data.skipped else ""
        return data, markup.page(markup.Html(data._repr_html_()), reasons)

    def draw(self, outcome: tuple[Data, str]) -> None:
        data, page = outcome
        self.errand.forget_notices()  # The page repeats them.
        self.state.use_data(data)
        super().draw(page)
        self.state.notify()

    def lines(self) -> list[str]:
        return [self.state.loading_code(), "data"] if self.state.data else []


def _nearby() -> list[str]:
    """What might be data, in the working folder and in its data/."""
    found = []
    for folder in (Path(), Path("data")):
        with suppress(OSError):
            for path in islice(folder.iterdir(), MOST_LOOKED_AT):
                is_ours = path.name.startswith(".") or path.name in OUR_FOLDERS
                if not is_ours and (path.is_dir() or path.suffix.lower() in ENDINGS):
                    found.append(path.as_posix())
    return sorted(found)

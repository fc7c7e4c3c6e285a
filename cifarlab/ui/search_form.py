"""A search's options as fields, and its space as text."""

import json
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import ipywidgets as widgets

from cifarlab import markup
from cifarlab.api.search import checked_space
from cifarlab.errors import CifarlabError
from cifarlab.experiment import read_config
from cifarlab.tuning.choices import dotted
from cifarlab.tuning.request import ALGORITHMS, DEFAULT_TRIALS, Options
from cifarlab.tuning.space import SPACES, simple_cnn_space
from cifarlab.ui.drafts import Keywords, objects_in, plain
from cifarlab.ui.parts import YES_NO, field_grid, labelled
from cifarlab.ui.search_job import UNREAD, spread

HINT = "One setting to a line. A list or a range is searched: lr: {low: 1e-4, high: 1e-2, log: true}"
TEXTS = {
    "name": ("Name of the search", "automatic"),
    "trials": ("Trials", str(DEFAULT_TRIALS)),
    "budget": ("Time limit", "none"),
    "max_parameters": ("Most parameters", "no limit"),
    "workers": ("Processes", "automatic"),
}
OPTIONS = ("name", *Options.model_fields)


class SearchForm:
    """It holds no state of its own: each edit goes to `on_edit` as whole keywords, which `show` then draws."""

    def __init__(self, on_edit: Callable[[Keywords], None]) -> None:
        self._on_edit, self._typed, self._is_drawing = on_edit, Keywords(), False
        self.texts = {
            key: labelled(label, widgets.Text(placeholder=usual), key=key)
            for key, (label, usual) in TEXTS.items()
        }
        presets = [("as listed below", ""), *((space, space) for space in SPACES)]
        self.preset = labelled("Network", widgets.Dropdown(options=presets))
        self.algorithm = labelled("Algorithm", widgets.Dropdown(options=list(ALGORITHMS)))
        self.hurdles = labelled("Stop weak trials early", widgets.Dropdown(options=YES_NO), key="hurdles")
        self.space, self.problem = labelled("Space", widgets.Textarea(placeholder=HINT), HINT), widgets.HTML()
        edits: dict[Any, Callable[[Any], Keywords]] = {
            field: partial(self._with_text, key) for key, field in self.texts.items()
        }
        edits |= {self.preset: self._with_preset, self.algorithm: self._with_algorithm}
        edits |= {self.hurdles: lambda on: self._with(hurdles=on or None), self.space: self._with_space}
        for field, edit in edits.items():
            field.observe(partial(self._edited, edit), "value")
        fields = [self.preset, self.algorithm, self.hurdles, *self.texts.values()]
        self.widget = widgets.VBox([field_grid(fields, 190), self.space, self.problem])

    def show(self, typed: Keywords) -> None:
        """A field whose text already means what it should is left alone, since it may be being typed in."""
        self._typed, self._is_drawing = typed, True
        for key, field in self.texts.items():
            if field.value.strip() != (text := str(typed.get(key, ""))):
                field.value = text
        is_preset = any(key.startswith("model_args.desc.") for key in typed)
        self.preset.value = typed.get("space") or ("simple-cnn" if is_preset else "")
        algorithm = plain(typed.get("algorithm", "evolution"))
        self.algorithm.options = tuple(dict.fromkeys([*ALGORITHMS, algorithm]))
        self.algorithm.value, self.hurdles.value = algorithm, bool(typed.get("hurdles"))
        if self._with_space(self.space.value) != typed:
            self.space.value = typed[UNREAD]["text"] if UNREAD in typed else self._as_text()
        self.space.rows = min(max(self.space.value.count("\n") + 1, 4), 10)
        own = [key for key in self._beyond_text() if key != "model_args"]
        self.space.description = f"Space (and your own {', '.join(own)})" if own else "Space"
        self.problem.value = markup.alarm(typed[UNREAD]["why"]) if UNREAD in typed else ""
        self._is_drawing = False

    def _edited(self, edit: Callable[[Any], Keywords], change: dict[str, Any]) -> None:
        if not self._is_drawing:
            try:
                self._on_edit(edit(change["new"]))
            except CifarlabError as error:
                self.show(self._typed)
                self.problem.value = markup.alarm(error)

    def _beyond_text(self) -> Keywords:
        """The settings that the text cannot hold: the user's objects, and a design."""
        settings = {key: value for key, value in self._typed.items() if key not in OPTIONS}
        is_design = settings.get("model") == "design" and "model_args" in settings
        return objects_in(settings) | {key: settings[key] for key in ("model", "model_args") if is_design}

    def _as_text(self) -> str:
        """JSON is YAML."""
        keys = [key for key in self._typed if key not in (*OPTIONS, *self._beyond_text())]
        keys.sort(key=lambda key: key.startswith("model"))
        return "".join(f"{key}: {json.dumps(plain(self._typed[key]), ensure_ascii=False)}\n" for key in keys)

    def _with(self, **changes: Any) -> Keywords:
        """None removes a keyword."""
        return {k: v for k, v in (self._typed | changes).items() if v is not None or k not in changes}

    def _with_text(self, key: str, text: str) -> Keywords:
        return self._with(**{key: text.strip() or None})

    def _with_algorithm(self, name: str) -> Keywords:
        return self._with(algorithm=name, algorithm_args=None)

    def _with_preset(self, name: str) -> Keywords:
        model = self._typed.get("model")
        if UNREAD in self._typed:
            raise CifarlabError(f"Mend the space first. {self._typed[UNREAD]['why']}")
        if model not in (None, *SPACES):
            if not name:
                return self._with(space=None)
            shown = "your design" if model == "design" else plain(model)
            raise CifarlabError(
                f"The preset {name} has its own network, so it cannot search {shown}, which is kept."
            )
        typed = self._with(space=name if name == "cells" else None, start=None)
        preset = dotted(simple_cnn_space()) if name == "simple-cnn" else {}
        return {key: value for key, value in typed.items() if not key.startswith("model")} | preset

    def _with_space(self, text: str) -> Keywords:
        kept = {key: value for key, value in self._typed.items() if key in OPTIONS} | self._beyond_text()
        try:
            settings = spread(dict(checked_space(_read(text))))
            for key in settings.keys() & kept.keys():
                raise CifarlabError(
                    f"The space gives {key}, but the panel was given your own. Remove that line."
                )
        except CifarlabError as error:
            return kept | {UNREAD: {"text": text, "why": str(error)}}
        return kept | settings


def _read(text: str) -> Keywords:
    if all(line.strip()[:1] in ("", "#") for line in text.splitlines()):
        return {}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "space"
        path.write_text(text, encoding="utf-8")
        try:
            return read_config(path)
        except CifarlabError as error:
            raise CifarlabError(str(error).replace(str(path), "The space")) from None

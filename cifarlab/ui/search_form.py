"""A search's options as fields, and its space as text."""

import json
import tempfile
from pathlib import Path
from typing import Any

import ipywidgets as widgets

from cifarlab.api.search import split_options
from cifarlab.errors import CifarlabError
from cifarlab.experiment import read_config
from cifarlab.formats.vega.pipeline import is_pipeline
from cifarlab.tuning.choices import leaves
from cifarlab.tuning.request import ALGORITHMS, DEFAULT_TRIALS
from cifarlab.tuning.space import SPACES, Space, simple_cnn_space
from cifarlab.ui.parts import YES_NO, field_grid, labelled

HINT = "One setting to a line. A list or a range is searched: lr: {low: 1e-4, high: 1e-2, log: true}"
LIMITS = {"trials": str(DEFAULT_TRIALS), "budget": "none", "max_parameters": "none", "workers": "automatic"}


class SearchForm:
    """Settings that text cannot hold, such as a model class, are passed on as they were given."""

    def __init__(self, config: Any, name: str | None, given: dict[str, Any]) -> None:
        if is_pipeline(read_config(config)):
            raise CifarlabError(f"{config} is a Vega pipeline, which the panel cannot edit. Use cl.search.")
        options, settings = split_options(config, given)
        described = Space(options.space, settings, cap=options.max_parameters).described()
        if "budget" in described:
            described["trial_budget"] = described.pop("budget")
        self._options, self._objects = options, {k: v for k, v in described.items() if not _as_line(k, v)}
        keys = sorted(described, key=lambda key: key.startswith("model"))
        text = "".join(_as_line(key, described[key]) for key in keys)
        self.space = widgets.Textarea(text, rows=min(max(text.count("\n") + 1, 4), 8), placeholder=HINT)
        spaces = [("as listed", None), *((space, space) for space in SPACES)]
        self.preset = widgets.Dropdown(options=spaces, value=options.space)
        self.preset.observe(self._preset_picked, "value")
        algorithm = options.algorithm if options.algorithm in list(ALGORITHMS) else "your own"
        self.algorithm = widgets.Dropdown(
            options=list(dict.fromkeys([*ALGORITHMS, algorithm])), value=algorithm
        )
        self.hurdles = widgets.Dropdown(options=YES_NO, value=options.hurdles is not None)
        self.limits = {
            key: widgets.Text(str(getattr(options, key) or ""), placeholder=usual)
            for key, usual in LIMITS.items()
        }
        self._texts = {"name": widgets.Text(name or "", placeholder="automatic"), **self.limits}
        fields = {"network": self.preset, "algorithm": self.algorithm, "hurdles": self.hurdles, **self._texts}
        grid = field_grid([labelled(label, field) for label, field in fields.items()], 170)
        own = f" (and your own {', '.join(self._objects)})" if self._objects else ""
        self.widget = widgets.VBox([grid, labelled(f"space{own}", self.space, HINT)])

    def arguments(self) -> dict[str, Any]:
        """What `cl.search` should be given."""
        options = self._options
        same_algorithm = self.algorithm.value in ("your own", options.algorithm)
        return {
            **self._objects,
            **(_read_space(self.space.value) if self.space.value.strip() else {}),
            **{key: field.value.strip() for key, field in self._texts.items() if field.value.strip()},
            "space": "cells" if self.preset.value == "cells" else None,
            "start": options.start if self.preset.value == options.space else None,
            "algorithm": options.algorithm if same_algorithm else self.algorithm.value,
            "algorithm_args": options.algorithm_args if same_algorithm else {},
            "hurdles": self.hurdles.value and (options.hurdles or True),
        }

    def _preset_picked(self, change: dict[str, Any]) -> None:
        if change["new"]:
            self._objects.pop("model", None)
            kept = [line + "\n" for line in self.space.value.splitlines() if not line.startswith("model")]
            preset = leaves(simple_cnn_space() if change["new"] == "simple-cnn" else {})
            self.space.value = "".join(kept + [_as_line(".".join(place), value) for place, value in preset])


def _read_space(text: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "space"
        path.write_text(text, encoding="utf-8")
        try:
            return read_config(path)
        except CifarlabError as error:
            raise CifarlabError(str(error).replace(str(path), "The space")) from None


def _as_line(key: str, value: Any) -> str:
    """JSON is YAML. Empty if the value is an object."""
    try:
        return f"{key}: {json.dumps(value, ensure_ascii=False)}\n"
    except TypeError:
        return ""

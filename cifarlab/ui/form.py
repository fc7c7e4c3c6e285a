"""A form generated from the experiment schema."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Literal, get_args, get_origin

import ipywidgets as widgets

from cifarlab import markup
from cifarlab.errors import CifarlabError
from cifarlab.experiment import COMMON_SETTINGS, Experiment, read_config, recipe_names, separate_code
from cifarlab.resolving import resolve
from cifarlab.ui.parts import YES_NO, field_grid, labelled

FIELDS = Experiment.model_fields
OTHER_MODELS = ("transformer", "evolved-transformer", "vit_tiny_patch16_224.augreg_in21k_ft_in1k")


class SettingsForm:
    """A recipe, a name and one field for each setting.

    `settings` holds only what was passed or typed, as `cl.train` would get it; the other fields show
    what the recipe gives. Numbers are typed as text, because sliders and number boxes clamp and round.
    """

    def __init__(self, recipe: str | None = None, name: str | None = None, **given: Any) -> None:
        resolve(given | {"recipe": recipe, "data": "given"})
        self.on_edit: Callable[[], None] = lambda: None
        recipes = [("to suit the model", ""), *((known, known) for known in recipe_names())]
        self.recipe_picker = widgets.Dropdown(options=recipes)
        self.name_field, self.problem = widgets.Text(placeholder="automatic"), widgets.HTML()
        self.fields = {key: _field(key) for key in FIELDS}
        self._own: dict[tuple[str, str], Any] = {}  # The user's objects, by the field and the text in it.
        in_file = read_config(given.get("config"))
        self.load(in_file | given | {"recipe": recipe or in_file.get("recipe"), "name": name})
        self.recipe_picker.observe(self._recipe_picked, "value")
        self.name_field.observe(lambda _: self.on_edit(), "value")
        for key, field in self.fields.items():
            field.observe(partial(self._edited, key), "value")

        boxes = {key: labelled(key, self.fields[key], FIELDS[key].description or "") for key in FIELDS}
        top = [labelled("recipe", self.recipe_picker), boxes.pop("model"), labelled("name", self.name_field)]
        common = field_grid([boxes.pop(key) for key in COMMON_SETTINGS], 100)
        rest = field_grid(list(boxes.values()), 135)
        more = widgets.Accordion([rest], selected_index=None, layout={"margin": "8px 0 0"})
        more.set_title(0, "More settings")
        self.widget = widgets.VBox([field_grid(top, 200), common, more, self.problem])

    @property
    def recipe(self) -> str | None:
        return self.recipe_picker.value or None

    @property
    def typed(self) -> dict[str, Any]:
        """The form as keywords of `cl.train`."""
        names = {"recipe": self.recipe, "name": self.name_field.value.strip()}
        return {key: value for key, value in names.items() if value} | self.settings

    def load(self, keywords: dict[str, Any]) -> None:
        """Take those keywords of `cl.train` that have a field."""
        plain, code = separate_code({key: value for key, value in keywords.items() if key in FIELDS})
        self.settings, self._filling = plain | code, True
        self._own |= {(key, _as_text(plain[key])): thing for key, thing in code.items()}
        models = [path for key, path in self._own if key == "model"]
        models += [*(_values(known, {})["model"] for known in recipe_names()), *OTHER_MODELS]
        self.fields["model"].options = list(dict.fromkeys(models))
        self.recipe_picker.value = keywords.get("recipe") or ""
        self.name_field.value = keywords.get("name") or ""
        self._fill()

    def _edited(self, key: str, change: dict[str, Any]) -> None:
        if self._filling:
            return
        value = change["new"].strip() if isinstance(change["new"], str) else change["new"]
        self.settings[key] = None if value == "" else self._own.get((key, value), value)
        if value == "" and type(None) not in get_args(FIELDS[key].annotation):
            del self.settings[key]
        elif key == "changes":
            with suppress(ValueError):  # The schema then says what it should be.
                self.settings[key] = json.loads(value)
        self._fill(being_typed=key)

    def _recipe_picked(self, change: dict[str, Any]) -> None:
        """Load the recipe's values. The user's objects stay, as does what the two recipes agree on, such as a seed."""
        if self._filling:
            return
        old, new = (_values(change[side] or None, {}) for side in ("old", "new"))
        own = separate_code(self.settings)[1]
        for key in FIELDS:
            if self.recipe and old[key] != new[key] and key.removesuffix("_args") not in own:
                self.settings.pop(key, None)
        self._fill()

    def _fill(self, being_typed: str | None = None) -> None:
        self._filling = True
        try:
            values, self.problem.value = _values(self.recipe, self.settings), ""
        except CifarlabError as error:
            values, self.problem.value = {}, markup.alarm(error)
        for key, value in values.items():
            if isinstance(field := self.fields[key], widgets.Dropdown):
                field.value = "" if value is None else value
            else:
                field.placeholder = _as_text(value)  # An emptied field shows, in grey, what it falls back to.
                field.value = field.value if key == being_typed else _as_text(value)
        self._filling = False
        self.on_edit()


def _values(recipe: str | None, settings: dict[str, Any]) -> dict[str, Any]:
    return resolve(settings | {"recipe": recipe}).experiment.model_dump(mode="json")


def _field(key: str) -> widgets.Widget:
    kind = FIELDS[key].annotation
    if get_origin(kind) is Literal:
        return widgets.Dropdown(options=get_args(kind))
    if kind in (bool, bool | None):
        return widgets.Dropdown(options=YES_NO if kind is bool else [("automatic", ""), *YES_NO])
    return widgets.Combobox() if key == "model" else widgets.Text()


def _as_text(value: Any) -> str:
    if value in (None, {}, []):
        return ""
    return value if isinstance(value, str) else json.dumps(value)


def departures(recipe: str | None, wanted: dict[str, Any]) -> dict[str, Any]:
    """The settings that turn a recipe into `wanted`. One setting can clear another, hence the loop."""
    settings = {} if recipe else {"model": wanted["model"]}
    while True:
        got = _values(recipe, settings) | settings
        if not (missing := {key: value for key, value in wanted.items() if got.get(key, value) != value}):
            return settings
        settings |= missing

"""A form generated from the experiment schema."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, get_args, get_origin

import ipywidgets as widgets

from cifarlab import markup
from cifarlab.errors import CifarlabError
from cifarlab.experiment import COMMON_SETTINGS, Experiment, read_config, recipe_names
from cifarlab.resolving import resolve
from cifarlab.ui.parts import field_grid, labelled

FIELDS = Experiment.model_fields
BESIDE_SETTINGS = ("data", "log_to", "pass_again")
OTHER_MODELS = ("transformer", "evolved-transformer", "vit_tiny_patch16_224.augreg_in21k_ft_in1k")


class SettingsForm:
    """A recipe, a name and one field for each setting.

    `settings` holds only what was passed or typed, as `cl.train` would get it; the other fields show
    what the recipe gives. Numbers are typed as text, because sliders and number boxes clamp and round.
    """

    def __init__(
        self, recipe: str | None = None, name: str | None = None, config: Any = None, **settings: Any
    ) -> None:
        resolve(settings | {"recipe": recipe, "config": config, "data": "given"})
        from_file = read_config(config)
        recipe_in_file = from_file.pop("recipe", None)
        settings = {key: value for key, value in from_file.items() if key not in BESIDE_SETTINGS} | settings
        if hasattr(settings.get("model"), "as_settings"):
            settings |= settings["model"].as_settings()
        self.on_edit: Callable[[], None] = lambda: None
        recipes = [("to suit the model", ""), *((known, known) for known in recipe_names())]
        self.recipe_picker = widgets.Dropdown(options=recipes)
        self.name_field = widgets.Text(placeholder="automatic")
        self.problem = widgets.HTML()
        self.fields = {key: _field(key) for key in FIELDS}
        self._own: dict[tuple[str, str], Any] = {}
        self.load(recipe or recipe_in_file, name, settings)
        self.widget = self._lay_out()
        self.recipe_picker.observe(self._recipe_picked, "value")
        self.name_field.observe(lambda _: self.on_edit(), "value")
        for key, field in self.fields.items():
            field.observe(partial(self._edited, key), "value")

    @property
    def recipe(self) -> str | None:
        return self.recipe_picker.value or None

    @property
    def name(self) -> str | None:
        return self.name_field.value.strip() or None

    def enable(self, enabled: bool) -> None:
        for field in (self.recipe_picker, self.name_field, *self.fields.values()):
            field.disabled = not enabled

    def load(self, recipe: str | None, name: str | None, settings: dict[str, Any]) -> None:
        values, code = _values(recipe, settings), resolve(settings | {"recipe": recipe}).code
        self._own |= {(key, _as_text(values[key])): thing for key, thing in code.items()}
        models = [path for key, path in self._own if key == "model"]
        models += [*(_values(known, {})["model"] for known in recipe_names()), *OTHER_MODELS]
        self.settings, self._filling = dict(settings), True
        self.fields["model"].options = list(dict.fromkeys(models))
        self.recipe_picker.value, self.name_field.value = recipe or "", name or ""
        self._fill()

    def _lay_out(self) -> widgets.Widget:
        def fields(keys: list[str]) -> list[widgets.Widget]:
            return [labelled(key, self.fields[key], FIELDS[key].description or "") for key in keys]

        model = fields(["model"])[0]
        top = [labelled("recipe", self.recipe_picker), model, labelled("name", self.name_field)]
        rest = [key for key in FIELDS if key not in ("model", *COMMON_SETTINGS)]
        more = widgets.Accordion([field_grid(fields(rest), 135)], selected_index=None)
        more.set_title(0, "More settings")
        more.layout.margin = "8px 0 0"
        common = field_grid(fields(list(COMMON_SETTINGS)), 100)
        return widgets.VBox([field_grid(top, 200), common, more, self.problem])

    def _or_own(self, key: str, value: Any) -> Any:
        return self._own.get((key, value), value) if isinstance(value, str) else value

    def _edited(self, key: str, change: dict[str, Any]) -> None:
        if self._filling:
            return
        value = change["new"].strip() if isinstance(change["new"], str) else change["new"]
        if value != "":
            self.settings[key] = self._or_own(key, _from_json(value) if key == "changes" else value)
        elif type(None) in get_args(FIELDS[key].annotation):
            self.settings[key] = None
        else:
            self.settings.pop(key, None)
        self._fill(being_typed=key)

    def _recipe_picked(self, change: dict[str, Any]) -> None:
        """Load the recipe's values. What the two recipes agree on, such as a seed, stays as it was typed."""
        if self._filling:
            return
        old, new = (_values(change[side] or None, {}) for side in ("old", "new"))
        for key in FIELDS:
            own = any(self.settings.get(key.removesuffix("_args")) is thing for thing in self._own.values())
            if old[key] != new[key] and change["new"] and not own:
                self.settings.pop(key, None)
        self._fill()

    def _fill(self, being_typed: str | None = None) -> None:
        self._filling = True
        try:
            values = _values(self.recipe, self.settings)
        except CifarlabError as error:
            self.problem.value = markup.page(markup.note(error, alarm=True))
        else:
            self.problem.value = ""
            for key, field in self.fields.items():
                if isinstance(field, widgets.Dropdown):
                    field.value = "" if values[key] is None else values[key]
                    continue
                # An emptied field shows, in grey, the value that it falls back to.
                field.placeholder = _as_text(values[key])
                if key != being_typed:
                    field.value = _as_text(values[key])
        finally:
            self._filling = False
        self.on_edit()


def _values(recipe: str | None, settings: dict[str, Any]) -> dict[str, Any]:
    return resolve(settings | {"recipe": recipe}).experiment.model_dump(mode="json")


def _field(key: str) -> widgets.Widget:
    kind = FIELDS[key].annotation
    if key == "model":
        return widgets.Combobox()
    if get_origin(kind) is Literal:
        return widgets.Dropdown(options=get_args(kind))
    if kind in (bool, bool | None):
        automatic = [] if kind is bool else [("automatic", "")]
        return widgets.Dropdown(options=[*automatic, ("yes", True), ("no", False)])
    return widgets.Text()


def _as_text(value: Any) -> str:
    if value is None or value in ({}, []):
        return ""
    return value if isinstance(value, str) else json.dumps(value)


def _from_json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text  # The schema then says what it should be.


def departures(recipe: str | None, wanted: dict[str, Any]) -> dict[str, Any]:
    """The settings that turn a recipe into `wanted`. One setting can clear another, hence the loop."""
    settings = {} if recipe else {"model": wanted["model"]}
    while True:
        got = _values(recipe, settings)
        missing = {
            key: value
            for key, value in wanted.items()
            if got.get(key, value) != value and key not in settings
        }
        if not missing:
            return settings
        settings |= missing

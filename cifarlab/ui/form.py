"""A form generated from the experiment schema."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Literal, get_args, get_origin

import ipywidgets as widgets
from traitlets import TraitError

from cifarlab import markup
from cifarlab.data.dataset import Data
from cifarlab.errors import CifarlabError
from cifarlab.experiment import Experiment, read_config, recipe_names, separate_code
from cifarlab.policy_names import POLICIES
from cifarlab.resolving import resolve
from cifarlab.ui.in_effect import in_effect, in_effect_for, left_to_auto
from cifarlab.ui.labels import FIRST, groups, label_of
from cifarlab.ui.parts import YES_NO, field_grid, labelled, titled

FIELDS = Experiment.model_fields
OTHER_MODELS = ("transformer", "evolved-transformer", "vit_tiny_patch16_224.augreg_in21k_ft_in1k")


class SettingsForm:
    """A recipe, a name and one field for each setting: a few first, and the rest in groups.

    `settings` holds only what was passed or typed, as `cl.train` would get it, and their labels are bold. The
    other fields show the value in effect. Numbers are typed as text, because number boxes clamp and round.
    """

    def __init__(self, recipe: str | None = None, name: str | None = None, **given: Any) -> None:
        resolve(given | {"recipe": recipe, "data": "given"})
        self.on_edit: Callable[[], None] = lambda: None
        recipes = [("to suit the model", ""), *((known, known) for known in recipe_names())]
        self.recipe_picker = widgets.Dropdown(options=recipes)
        self.name_field, self.problem = widgets.Text(placeholder="automatic"), widgets.HTML()
        self.fields = {
            key: labelled(label_of(key), _field(key), f"{key}: {about.description}", key)
            for key, about in FIELDS.items()
        }
        self._data: Data | None = None
        self._recorded: dict[str, Any] = {}
        self._being_typed: str | None = None
        self._own: dict[tuple[str, str], Any] = {}  # The user's objects, by the field and the text in it.
        self._lay_out()
        in_file = read_config(given.get("config"))
        self.load(in_file | given | {"recipe": recipe or in_file.get("recipe"), "name": name})
        self.recipe_picker.observe(self._recipe_picked, "value")
        self.name_field.observe(lambda _: self._filling or self.on_edit(), "value")
        for key, field in self.fields.items():
            field.observe(partial(self._edited, key), "value")

    def _lay_out(self) -> None:
        recipe = labelled("Recipe", self.recipe_picker, "A tested set of settings to start from.")
        name = labelled("Name of the run", self.name_field, key="name")
        top = field_grid([recipe, self.fields["model"], name], 220)
        first = field_grid([self.fields[key] for key in FIRST], 130)
        pages = [field_grid([self.fields[key] for key in keys], 170) for keys in groups().values()]
        self._tabs = widgets.Tab(pages)
        self._more = widgets.Accordion([self._tabs], selected_index=None, layout={"margin": "6px 2px 0"})
        self.widget = widgets.VBox([top, first, self._more, self.problem])

    @property
    def recipe(self) -> str | None:
        return self.recipe_picker.value or None

    @property
    def typed(self) -> dict[str, Any]:
        """The form as keywords of `cl.train`."""
        names = {"recipe": self.recipe, "name": self.name_field.value.strip()}
        return {key: value for key, value in names.items() if value} | self.settings

    @property
    def _has_design(self) -> bool:
        return self.settings.get("model") == "design"

    def load(self, keywords: dict[str, Any]) -> None:
        """Take those keywords of `cl.train` that have a field. This is no edit, so `on_edit` is not called."""
        plain, code = separate_code({key: value for key, value in keywords.items() if key in FIELDS})
        self.settings, self._filling, self._being_typed = plain | code, True, None
        self._own |= {(key, _as_text(plain[key])): thing for key, thing in code.items()}
        models = [path for key, path in self._own if key == "model"]
        models += [*(_values(known, {})["model"] for known in recipe_names()), *OTHER_MODELS]
        self.fields["model"].options = list(dict.fromkeys(models))
        self.recipe_picker.value = keywords.get("recipe") or ""
        self.name_field.value = keywords.get("name") or ""
        self._fill()

    def show(self, keywords: dict[str, Any], recorded: dict[str, Any] | None = None) -> None:
        """Draw a subject, without disturbing what is being typed. `recorded` are a stored run's settings."""
        own = {key: value for key, value in keywords.items() if key in FIELDS}
        own |= {key: keywords[key] for key in ("recipe", "name") if keywords.get(key)}
        if (own, recorded or {}) != (self.typed, self._recorded):
            self._recorded, is_the_same = recorded or {}, own == self.typed
            if is_the_same:
                self._fill()
            else:
                self.load(own)

    def use_data(self, data: object) -> None:
        """Show the values that are in effect on this data, such as a batch that is shrunk to suit it."""
        # Photos that still wait to be decoded would hold up the kernel.
        self._data = data if isinstance(data, Data) and "train" in vars(data) else None
        self._fill()

    def _edited(self, key: str, change: dict[str, Any]) -> None:
        if self._filling:
            return
        value = change["new"].strip() if isinstance(change["new"], str) else change["new"]
        self.settings[key] = None if value == "" else self._own.get((key, value), value)
        if value == "" and not self._can_unset(key):
            del self.settings[key]
        elif (key, value) not in self._own and str(value).startswith(("[", "{")):
            with suppress(ValueError):  # The schema then says what it should be.
                self.settings[key] = json.loads(value)
        self._being_typed = key
        self._fill()
        self.on_edit()

    def _can_unset(self, key: str) -> bool:
        """Whether emptying its field takes away a value that the recipe would give."""
        others = {other: value for other, value in self.settings.items() if other != key}
        with suppress(CifarlabError):
            return (
                type(None) in get_args(FIELDS[key].annotation)
                and _values(self.recipe, others)[key] is not None
            )
        return False

    def _recipe_picked(self, change: dict[str, Any]) -> None:
        """Load the recipe's values. The user's objects or design stay, as does what both agree on, such as a seed."""
        if self._filling:
            return
        old, new = (_values(change[side] or None, {}) for side in ("old", "new"))
        own = {*separate_code(self.settings)[1], *["model"] * self._has_design}
        for key in FIELDS:
            if self.recipe and old[key] != new[key] and key.removesuffix("_args") not in own:
                self.settings.pop(key, None)
        self._being_typed = None
        self._fill()
        self.on_edit()

    def _fill(self) -> None:
        self._filling = True
        try:
            resolved, self.problem.value = resolve(self.settings | {"recipe": self.recipe}), ""
            asked = resolved.experiment.model_dump(mode="json") | dict.fromkeys(left_to_auto(resolved))
            recorded = self._recorded and in_effect_for(self._recorded, self._data)
            used = asked | (recorded or in_effect(resolved, self._data))
        except CifarlabError as error:
            self.problem.value = markup.alarm(error)
            asked = used = _values(self.recipe, {}) | separate_code(self.settings)[0]
        for key, value in asked.items():
            self._fill_field(key, value, used[key])
        for key, field in self.fields.items():
            (field.add_class if key in self.settings else field.remove_class)("cifarlab-chosen")
        typed = self.settings.keys() - {"model_args"} if self._has_design else self.settings.keys()
        chosen = {title: len(typed & set(keys)) for title, keys in groups().items()}
        titled(self._tabs, (f"{title} ({count})" if count else title for title, count in chosen.items()))
        total = sum(chosen.values())
        titled(self._more, [f"More settings ({total} set by you)" if total else "More settings"])
        self._filling = False

    def _fill_field(self, key: str, asked: Any, used: Any) -> None:
        """What was typed stays, and the label says so if something else is in effect."""
        field = self.fields[key]
        shown = asked if key in self.settings or asked is None else used
        if isinstance(field, widgets.Dropdown):
            with suppress(TraitError):  # `problem` explains a value that is not on offer.
                field.value = "" if shown is None else shown
            differs = shown != used
        else:
            as_text = _as_time if key == "budget" else _as_text
            field.placeholder = as_text(used) or "not set"  # What an emptied field falls back to.
            if key != self._being_typed:
                field.value = typed if isinstance(typed := self.settings.get(key), str) else as_text(shown)
            differs = shown is not None and used not in (shown, None) and key != "budget"
        in_use = ("no", "yes")[used] if isinstance(used, bool) else used
        aside = f" (in use: {in_use})" if differs else ""
        may_shrink = self._data is None and self.fields["min_batches"].value not in ("", "0")
        if key == "batch_size" and may_shrink and not self._recorded:
            aside = ", at most"
        field.description = label_of(key) + aside


def _values(recipe: str | None, settings: dict[str, Any]) -> dict[str, Any]:
    return resolve(settings | {"recipe": recipe}).experiment.model_dump(mode="json")


def _field(key: str) -> widgets.Widget:
    kind = FIELDS[key].annotation
    if get_origin(kind) is Literal:
        return widgets.Dropdown(options=get_args(kind))
    if kind in (bool, bool | None):
        return widgets.Dropdown(options=YES_NO if kind is bool else [("automatic", ""), *YES_NO])
    words = [word for part in get_args(kind) if get_origin(part) is Literal for word in get_args(part)]
    words += [policy.names[0] for policy in POLICIES] * (key == "augment")
    return widgets.Combobox(options=words) if words or key == "model" else widgets.Text()


def _as_time(seconds: Any) -> str:
    if not isinstance(seconds, int | float):
        return _as_text(seconds)
    return f"{seconds:.15g}s" if seconds % 60 else f"{seconds // 60:.0f}min"


def _as_text(value: Any) -> str:
    if value in (None, {}, []):
        return ""
    return value if isinstance(value, str) else json.dumps(value, default=str)

"""A panel's arguments, sorted into where the work happens and the first draft of what it is."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from torch import nn

from cifarlab.data.ingest.options import take_data
from cifarlab.data.load import load_data
from cifarlab.errors import CifarlabError
from cifarlab.experiment import read_config
from cifarlab.files import project_root
from cifarlab.inspection.fingerprint import fingerprint
from cifarlab.stored.reopening import classes_digest
from cifarlab.ui.drafts import Keywords, digest, objects_in
from cifarlab.ui.job import job_class
from cifarlab.ui.same_data import is_on, label_within

BESIDE_THE_FORM = {"run": ("device", "log_to"), "search": ("device", "log_to", "cluster")}


@dataclass
class Arguments:
    """`place` has the data, the root and the like, which no form shows."""

    kind: str
    typed: Keywords
    place: Keywords
    overwrite: bool

    @classmethod
    def read(cls, kind: str, data: Any, keywords: Keywords) -> "Arguments":
        given = {key: value for key, value in keywords.items() if value is not None or key != "recipe"}
        config, name, root, overwrite = (
            given.pop(key, None) for key in ("config", "name", "root", "overwrite")
        )
        in_file = read_config(config)
        beside = {key: given.pop(key, None) or in_file.get(key) for key in BESIDE_THE_FORM[kind]}
        place = {key: value for key, value in beside.items() if value} | {"root": project_root(root)}
        given["data"] = data
        data = take_data(in_file, given)
        typed = job_class(kind).first_draft(config, given) | ({"name": name} if name else {})
        with suppress(CifarlabError):  # Start says what is wrong with it.
            data = data if data is None else load_data(data, root=place["root"])
        return cls(kind, typed, place | {"data": data}, bool(overwrite))

    def is_on_data(self, store: Any) -> bool:
        """Whether this run trained on the panel's data. Any will do for a panel that has none."""
        with suppress(CifarlabError):  # It is damaged.
            return self.place["data"] is None or is_on(self.place["data"], store.record())
        return False

    def key(self, panel: str) -> str:
        """The same for a cell that is run again, also in a new kernel, unless its arguments or code have changed."""
        code = {key: fingerprint(thing) for key, thing in objects_in(self.typed).items()}
        if self.kind == "run" and isinstance(model := self.typed.get("model"), nn.Module):
            code["model"] = f"{classes_digest(model)} {model}"  # Its weights are drawn anew in each kernel.
        return digest(
            [panel, self.kind, label_within(self.place["root"], self.place["data"]), self.typed, code]
        )

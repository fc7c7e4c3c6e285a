"""A panel's arguments, sorted into where the work happens and the first draft of what it is."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from cifarlab.data.dataset import Data
from cifarlab.data.ingest.options import take_data
from cifarlab.data.load import load_data
from cifarlab.errors import CifarlabError
from cifarlab.experiment import read_config
from cifarlab.files import project_root
from cifarlab.inspection.fingerprint import fingerprint
from cifarlab.ui.drafts import Keywords, digest, objects_in
from cifarlab.ui.job import data_name, job_class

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
        arguments = cls(kind, typed, place, bool(overwrite))
        arguments.use_data(data)
        return arguments

    def use_data(self, data: Any) -> None:
        with suppress(CifarlabError):  # Start says what is wrong with it.
            data = data if data is None else load_data(data, root=self.place["root"])
        self.place = self.place | {"data": data}

    def is_on_data(self, store: Any) -> bool:
        """Whether this run trained on the panel's data. Any will do for a panel that has none."""
        with suppress(CifarlabError):  # It is damaged.
            return data_name(self.place["data"]) in (None, data_name(store.record()))
        return False

    def key(self, panel: str) -> str:
        """The same for a cell that is run again, also in a new kernel, unless its arguments or code have changed."""
        data = self.place["data"]
        source = (data.source or data.fingerprint) if isinstance(data, Data) else str(data)
        code = {key: fingerprint(thing) for key, thing in objects_in(self.typed).items()}
        return digest([panel, self.kind, source, self.typed, code])

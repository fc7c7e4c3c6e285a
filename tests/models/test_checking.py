from typing import ClassVar, Literal

import pytest
from pydantic import BaseModel, model_validator

from cifarlab import CifarlabError
from cifarlab.checking import checked


class Part(BaseModel, extra="forbid"):
    step: int


class Whole(BaseModel, extra="forbid"):
    noun: ClassVar[str] = "setting"
    aliases: ClassVar[dict[str, str]] = {"learning_rate": "lr"}

    lr: float = 1
    freeze: int | Literal["backbone"] = 0
    parts: tuple[Part, ...] | None = None

    @model_validator(mode="after")
    def _check(self):
        if self.lr == self.freeze:
            raise ValueError("the two must differ")
        return self


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"learning_rate": 1}, r"'learning_rate' is not a setting. Did you mean 'lr'\?"),
        ({"freeze": "all"}, r"a.yaml: freeze is 'all'. It should be a valid integer.*, or 'backbone'\."),
        ({"lr": 0}, r"The two must differ\."),
        ({"parts": [{"step": 1, "stp": 2}]}, r"parts\[0\].stp is not a known key. Did you mean 'step'\?"),
        ({"parts": [{}, 3]}, r"parts\[0\].step is missing. Add it.\nparts\[1\] is 3. .* the keys step\."),
    ],
)
def test_each_mistake_gets_one_line(values, message):
    with pytest.raises(CifarlabError, match=f"^{message}$"):
        checked(Whole, values, {"freeze": "a.yaml: "})

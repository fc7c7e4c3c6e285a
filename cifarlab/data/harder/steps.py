"""The steps that make data harder, and their arguments. Each is named after its method of `Data`."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from cifarlab.calls import Call, plain_name, read_calls
from cifarlab.checking import one_of
from cifarlab.errors import did_you_mean

# Those of CIFAR-10-C (Hendrycks and Dietterich, 2019), mildest first, for pixels from 0 to 1.
STRENGTHS: dict[str, tuple[float, ...]] = {
    "gaussian_noise": (0.04, 0.06, 0.08, 0.09, 0.10),
    "shot_noise": (500, 250, 100, 75, 50),
    "impulse_noise": (0.01, 0.02, 0.03, 0.05, 0.07),
    "blur": (0.4, 0.6, 0.7, 0.8, 1),
    "contrast": (0.75, 0.5, 0.4, 0.3, 0.15),
    "brightness": (0.05, 0.1, 0.15, 0.2, 0.3),
    "jpeg": (80, 65, 58, 50, 40),
    "pixelate": (0.95, 0.9, 0.85, 0.75, 0.65),
}
OTHER_NAMES = {
    "gaussian_blur": "blur",
    "jpeg_compression": "jpeg",
    "shot": "shot_noise",
    "impulse": "impulse_noise",
}
Seed = Annotated[int, Field(ge=0, lt=2**63)]
Label = Annotated[str | int | float, BeforeValidator(lambda label: getattr(label, "item", lambda: label)())]


def _corruption(name: Any) -> str:
    spellings = {plain_name(each): OTHER_NAMES.get(each, each) for each in (*STRENGTHS, *OTHER_NAMES)}
    if (known := spellings.get(plain_name(str(name)))) is None:
        raise ValueError(
            f"{did_you_mean(name, STRENGTHS)} The corruptions are {', '.join(STRENGTHS)}. "
            "For others, give the published CIFAR-10-C files to run.test".strip()
        )
    return known


def _not_asymmetric(kind: Any) -> Any:
    """Its nearest spelling is its opposite."""
    if isinstance(kind, str) and kind.lower().startswith("asym"):
        raise ValueError("use kind='pairwise', and give the paper's pairs as pairs={'cat': 'dog', ...}")
    return kind


class Noise(Call):
    names = ("with_noise", "noise", "label_noise")
    share: float = Field(ge=0, le=1)
    kind: Annotated[str, BeforeValidator(_not_asymmetric), one_of(("symmetric", "pairwise"))] = "symmetric"
    pairs: dict[Label, Label] | None = Field(None, min_length=1)
    seed: Seed = 0

    @model_validator(mode="after")
    def _check_pairs(self) -> "Noise":
        if self.pairs and self.kind != "pairwise":
            raise ValueError("pairs are for pairwise noise, so give kind='pairwise' too")
        return self

    @property
    def tag(self) -> str:
        return f"{'noise' if self.kind == 'symmetric' else 'pairs'}{self.share:g}"


class LongTail(Call):
    names = ("long_tailed", "long_tail")
    ratio: float = Field(ge=1)
    seed: Seed = 0

    @property
    def tag(self) -> str:
        return f"tail{self.ratio:g}"


class Corruption(Call):
    names = ("corrupted", "corruption")
    kind: Annotated[str, BeforeValidator(_corruption)]
    severity: int = Field(3, ge=1, le=5)
    seed: Seed = 0

    @property
    def tag(self) -> str:
        return f"{self.kind}{self.severity}"

    @property
    def described(self) -> str:
        return f"{self.kind} at severity {self.severity}" + f" (seed {self.seed})" * bool(self.seed)


HarderStep = Noise | LongTail | Corruption


def read_steps(harder: Any) -> tuple[HarderStep, ...]:
    kinds: list[type[HarderStep]] = [Noise, LongTail, Corruption]
    return read_calls("harder", harder, kinds)

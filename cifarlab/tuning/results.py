"""What a study has found, one row to a design."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from cifarlab.tuning.fitness import design_number, is_finalist, sign
from cifarlab.tuning.genes import Point, position
from cifarlab.tuning.hurdles import hurdles_of

if TYPE_CHECKING:
    import pandas as pd

STATES = {TrialState.COMPLETE: "complete", TrialState.PRUNED: "stopped", TrialState.FAIL: "failed"}
FEWEST_FOR_IMPORTANCE = 5


@dataclass(frozen=True)
class Design:
    """`score` is the metric of the run's kept weights if it is complete, and its latest if it stopped."""

    number: int
    state: str
    score: float | None
    val_accuracy: float | None
    epochs_trained: int
    parameters: int | None
    seconds: float
    finalist: bool
    error: str | None
    point: Point
    curve: dict[int, float]
    unused: list[str]

    @classmethod
    def of(cls, trial: FrozenTrial) -> "Design":
        notes = trial.user_attrs
        return cls(
            number=design_number(trial),
            state="diverged" if notes.get("diverged") else STATES.get(trial.state, "running"),
            score=trial.value,
            val_accuracy=None if trial.value is None else notes.get("val_accuracy", trial.value),
            unused=notes.get("unused", []),
            epochs_trained=trial.last_step or 0,
            parameters=notes.get("parameters"),
            seconds=notes.get("seconds", 0.0),
            finalist=is_finalist(trial),
            error=notes.get("error"),
            point=dict(trial.params),
            curve=dict(sorted(trial.intermediate_values.items())),
        )


class Results:
    """A snapshot of a study."""

    def __init__(self, study: optuna.Study, measure: str = "accuracy") -> None:
        self.measure, self._sign = measure, sign(study)
        trials = study.get_trials(deepcopy=False)
        self.designs = list({design.number: design for design in map(Design.of, trials)}.values())
        self.hurdles = {int(hurdle["step"]): hurdle["value"] for hurdle in hurdles_of(study)}
        self.seconds: float = study.user_attrs.get("seconds", 0.0)
        self._genes = {name: gene for trial in trials[:1] for name, gene in trial.distributions.items()}

    @property
    def scored(self) -> list[Design]:
        return [design for design in self.designs if design.score is not None]

    @property
    def ranking(self) -> list[Design]:
        """Those trained in full come first, and those that failed last."""
        return sorted(self.designs, key=lambda design: (design.state != "complete", -self._merit(design)))

    def _merit(self, design: Design) -> float:
        return -math.inf if design.score is None else self._sign * design.score

    @property
    def winner(self) -> Design | None:
        return next((design for design in self.ranking[:1] if design.state == "complete"), None)

    @property
    def pareto_front(self) -> list[Design]:
        """The designs that no other of their size or smaller has matched, smallest first."""
        front: list[Design] = []
        for design in sorted(self.scored, key=lambda d: (d.parameters or 0, -self._merit(d))):
            if not front or self._merit(design) > self._merit(front[-1]):
                front.append(design)
        return front

    def importance(self) -> dict[str, float]:
        """Each gene's share in a forest that predicts the score, the greatest first.

        Where hurdles stopped some designs, all are compared at the first of those epochs.
        """
        from sklearn.ensemble import ExtraTreesRegressor

        designs = self.scored
        epoch = min((design.epochs_trained for design in designs if design.state == "stopped"), default=0)
        scores = [design.curve.get(epoch, design.score) for design in designs]
        if len(designs) < FEWEST_FOR_IMPORTANCE or len(set(scores)) == 1:
            return {}
        genes = [[position(gene, d.point[name]) for name, gene in self._genes.items()] for d in designs]
        shares = ExtraTreesRegressor(40, random_state=0).fit(genes, scores).feature_importances_
        return dict(sorted(zip(self._genes, shares.tolist(), strict=True), key=lambda item: -item[1]))

    def table(self) -> "pd.DataFrame":
        import pandas as pd

        first = ("number", "state", "val_accuracy", "epochs_trained", "parameters", "seconds", "finalist")
        front = {design.number for design in self.pareto_front}
        rows: list[dict[str, Any]] = [
            {key: getattr(design, key) for key in first}
            | {
                f"val_{self.measure}": design.score,
                "pareto": design.number in front,
                **design.point,
                "error": design.error,
            }
            for design in self.designs
        ]
        table = pd.DataFrame(
            rows, columns=[*dict.fromkeys([*first, f"val_{self.measure}", "pareto"]), *self._genes, "error"]
        )
        return table.astype({"val_accuracy": float, "parameters": "Int64"})

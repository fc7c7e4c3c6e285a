"""What a study has found, one row to a design."""

import math
from typing import TYPE_CHECKING

import optuna
from optuna.trial import FrozenTrial, TrialState

from cifarlab import markup
from cifarlab.tuning.fitness import CLOSED_AT, design_number, is_finalist, last_trials, sign
from cifarlab.tuning.genes import position
from cifarlab.tuning.hurdles import hurdles_missed, hurdles_of

if TYPE_CHECKING:
    import pandas as pd

STATES = {TrialState.COMPLETE: "complete", TrialState.PRUNED: "stopped", TrialState.FAIL: "failed"}
COLUMNS = ("number", "state", "val_accuracy", "epochs_trained", "parameters", "seconds", "finalist")
VERDICT = ("winner", "hurdle", "outcome")
FEWEST_FOR_IMPORTANCE = 5


class Design:
    """`score` is the metric of the run's kept weights if it is complete, and its latest if it stopped."""

    def __init__(self, trial: FrozenTrial) -> None:
        notes = trial.user_attrs
        self.number, self.finalist, self.point = design_number(trial), is_finalist(trial), dict(trial.params)
        self.state = "diverged" if notes.get("diverged") else STATES.get(trial.state, "running")
        self.score, self.error = trial.value, notes.get("error")
        self.val_accuracy = None if trial.value is None else notes.get("val_accuracy", trial.value)
        self.curve = dict(sorted(trial.intermediate_values.items()))
        self.epochs_trained, self.seconds = trial.last_step or 0, notes.get("seconds", 0.0)
        self.parameters, self.unused = notes.get("parameters"), notes.get("unused", [])


class Results:
    """A snapshot of a study. In `ranking`, those trained in full come first, and those that failed last."""

    def __init__(self, study: optuna.Study, measure: str) -> None:
        self.measure, self._sign = measure, sign(study)
        trials = list(last_trials(study).values())
        self.designs = list(map(Design, trials))
        self.scored = [design for design in self.designs if design.score is not None]
        self.ranking = sorted(self.designs, key=lambda each: (each.state != "complete", -self._merit(each)))
        self.winner = next((design for design in self.ranking if design.state == "complete"), None)
        self.hurdles = {int(hurdle["step"]): hurdle["value"] for hurdle in hurdles_of(study)}
        self.seconds: float = study.user_attrs.get("seconds", 0.0)
        self.closed_at = study.user_attrs.get(CLOSED_AT)
        finals = [trial.number for trial in study.get_trials(deepcopy=False) if is_finalist(trial)]
        self.finals_after = {number - earlier for earlier, number in enumerate(finals)}  # Counts of designs.
        self._missed = hurdles_missed(study)
        self._genes = trials[0].distributions if trials else {}

    def _merit(self, design: Design) -> float:
        return -math.inf if design.score is None else self._sign * design.score

    def hurdle(self, design: Design) -> float | None:
        """The score that a stopped design had to beat, if there was one yet."""
        return self._missed.get(design.number) if design.state == "stopped" else None

    def outcome(self, design: Design) -> str:
        """Where a design ended, and why."""
        if design.state == "complete":
            return "winner" if design is self.winner else "trained in full"
        if design.state != "stopped":
            return design.state
        height = self.hurdle(design)
        why = (
            "no hurdle was set yet"
            if height is None
            else f"did not beat {markup.score(self.measure, height)}"
        )
        return f"stopped at epoch {design.epochs_trained}: {why}"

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

        metric, front = f"val_{self.measure}", set(self.pareto_front)
        rows = [vars(d) | {metric: d.score, "pareto": d in front} | d.point for d in self.designs]
        for row, design in zip(rows, self.designs, strict=True):
            row |= {
                "winner": design is self.winner,
                "hurdle": self.hurdle(design),
                "outcome": self.outcome(design),
            }
        columns = list(
            dict.fromkeys([*COLUMNS[:2], metric, *COLUMNS[2:], "pareto", *VERDICT, *self._genes, "error"])
        )
        return pd.DataFrame(rows, columns=columns).astype(
            {"val_accuracy": float, "hurdle": float, "parameters": "Int64"}
        )

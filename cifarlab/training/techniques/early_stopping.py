"""Ends a run whose metric has stopped getting better."""

from cifarlab.training.callbacks import Callback
from cifarlab.training.state import TrainingState


class EarlyStopping(Callback):
    def after_validation(self, training: TrainingState) -> None:
        progress, patience = training.progress, training.experiment.patience or 0
        # A change, such as added epochs, starts the count afresh.
        changed = [change["step"] for change in progress.changes if change["step"] <= progress.step]
        since = max([progress.best_step or 0, *changed])
        if sum(row["step"] > since for row in progress.rows[-patience:]) >= patience:
            training.stop()

"""A run's history, and the losses of its batches, as a TensorBoard log."""

from contextlib import suppress

from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from torch.utils.tensorboard import SummaryWriter

from cifarlab.errors import CifarlabError
from cifarlab.stored.loop import RunLoop, Step
from cifarlab.stored.store import LOG_ENDING

BATCHES_LOGGED = 1000  # About this many in a run, since reading a loss waits for the device.
BATCH_LOSS = "batch_loss"


class TensorBoardLog:
    def start(self, run: RunLoop) -> None:
        """Write the log anew up to the last save. Steps after it are taken again, and must not stand twice."""
        earlier, self._rows = run.store.log_files, 0
        events = (event for file in earlier for event in LegacyEventFileLoader(str(file)).Load())
        kept = {
            event.step: (value.simple_value, event.wall_time)
            for event in events
            for value in event.summary.value
            if value.tag == BATCH_LOSS and event.step <= run.progress.step
        }
        folder = str(run.store.log_folder)
        try:
            # The purge is for a TensorBoard that has already read the earlier files.
            self._writer = SummaryWriter(folder, purge_step=0, flush_secs=5, filename_suffix=LOG_ENDING)
            for file in earlier:
                with suppress(PermissionError):  # On Windows, that TensorBoard may have it open.
                    file.unlink()
        except OSError as error:
            raise CifarlabError(f"Cannot write {folder}: {error.strerror}. Leave log_to out.") from error
        for step, (loss, when) in sorted(kept.items()):
            self._writer.add_scalar(BATCH_LOSS, loss, step, when)
        self._write_rows(run)

    def after_step(self, run: RunLoop, step: Step) -> None:
        self._write_rows(run, before=step.step)  # A loop over steps() may still add to the latest row.
        if step.step % max(1, step.total // BATCHES_LOGGED) == 0:
            self._writer.add_scalar(BATCH_LOSS, step.loss, step.step)

    def close(self, run: RunLoop) -> None:
        self._write_rows(run)
        self._writer.close()

    def _write_rows(self, run: RunLoop, before: float = float("inf")) -> None:
        for row in (row for row in run.progress.rows[self._rows :] if row["step"] < before):
            self._rows += 1
            for name in (name for name, value in row.items() if value is not None and name != "step"):
                self._writer.add_scalar(name, row[name], row["step"])

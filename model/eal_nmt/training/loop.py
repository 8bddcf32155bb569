"""The training loop: updates, reports, validation and checkpoints."""

import math
import signal
import time
from contextlib import suppress

import numpy as np

from eal_nmt.data.batches import Stream
from eal_nmt.runs.folder import State, TrainedModel
from eal_nmt.runs.metrics import Metrics
from eal_nmt.runs.storage import write_tensors
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import Progress, counted, say
from eal_nmt.system.stopping import Stopped, StopRequest
from eal_nmt.training import self_check
from eal_nmt.training.forecast import Forecast
from eal_nmt.training.start import Started
from eal_nmt.training.updater import MOST_SKIPPED_IN_A_ROW, Updater, learning_rate

REPORT_EVERY = 25


class Loop:
    def __init__(self, started: Started, updater: Updater) -> None:
        run, record, batches = started.run, started.record, started.batches
        self.run, self.record, self.batches = run, record, batches
        self.eal, self.settings = record.settings.eal, record.settings.train
        self.updater, self.ranks, self.validation = updater, updater.ranks, started.validation
        self.trained = TrainedModel(updater.ema.model, started.subwords, record.lengths)
        # Weights that are taken over are validated first, so that worse ones never replace them.
        self.state = State(reported=0 if record.parent is None else -1)
        self._published: int | None = None
        if self.ranks.main:
            with suppress(UserError):  # missing or damaged weights are written again
                self._published = run.weights()[1]["update"]
        if saved := run.checkpoints.updates():
            tensors, self.state = run.last_checkpoint()
            updater.restore(tensors)
            if self.state.best_update not in (None, *saved, self._published):
                say(f"note: the best checkpoint so far ({self.state.best_update}) has been deleted")
                self.state.best_update = self.state.best_score = None
        if self.settings.goes_both_ways(self.state.update):
            batches = batches.both_ways()
        self.stream = Stream(batches, self.settings.seed, self.state.epoch, self.state.offset)
        self.stop = StopRequest()
        cost = record.settings.passes_until
        self.progress = Progress("update", self.settings.max_updates, self.state.update, cost=cost)
        self.forecast = Forecast(record.settings)
        self._saved_at = time.monotonic()
        self._checked_with_eal: bool | None = None
        # EAL lowers BLEU at first, so scores compete only once it has had a validation interval.
        # Otherwise weights that are all but plain could stay the best, and end the run.
        switches = self.eal.enabled and self.eal.warmup > 0
        self._competes_from = self.eal.warmup + self.settings.valid_every if switches else 0

    def train(self, to_be_continued: bool) -> None:
        """Train to the last update, or save and raise `Stopped` on a signal.

        A run that is `to_be_continued` leaves the last update's report to the runs that do so.
        """
        self._say_plan()
        self.ranks.wait()  # all have read the checkpoint before any is replaced
        if self.state.update < self.settings.max_updates:
            batches = self.stream.batches
            largest = max(self.stream.plan, key=batches.positions)
            self.updater.probe_memory(batches.collate(largest), self.eal.enabled)
        with self.stop, self.progress:
            if self.ranks.main:
                self.run.write(self.record, self.trained.subwords)
                self.metrics = Metrics(self.run.metrics_path, self.state.reported)
            while True:
                last = self.state.update == self.settings.max_updates
                if self.ranks.main and last and to_be_continued:
                    self._save()
                elif self.ranks.main:
                    # A validation that is cut short stays due, and a resumed run starts with it.
                    with suppress(Stopped):
                        self._after_update(last)
                if self.ranks.any(bool(self.stop.signal_number)):
                    self._stop()
                if last or self._out_of_patience():
                    break
                self._update()
        self.updater.drop_graphs()  # the test sets' search may need their memory

    def _say_plan(self) -> None:
        model, plain = self.record.settings.model, self.record.settings.plain_updates
        updates, batches = self.settings.max_updates, self.settings.accumulate * self.ranks.count
        say(
            f"plan: {model.encoder_layers} + {model.decoder_layers} layers of width {model.width}, "
            f"dropout {model.dropout:g}, {'up to ' if self.settings.patience else ''}"
            f"{counted(updates, 'update')} of {batches * self.settings.batch_tokens:,} tokens "
            f"(about {updates * batches / len(self.stream.plan):.1f} epochs), "
            + (f"EAL after {plain:,} of them" if plain < updates else "no EAL")
        )
        if self.eal.enabled and plain == updates:
            say(f"note: the run ends within eal.warmup ({self.eal.warmup}), before EAL starts")
        if self.run.checkpoints.updates():
            say(f"resuming at update {self.state.update}")

    def _out_of_patience(self) -> bool:
        state, patience = self.state, self.settings.patience
        if not patience or state.update % self.settings.valid_every:
            return False
        stale = self._validations_without_gain() if self.ranks.main else 0
        if not self.ranks.any(stale >= patience):
            return False
        say(f"ending early at update {state.update}: {counted(stale, 'validation')} with no gain")
        if self.ranks.main:
            self._publish()
        return True

    def _validations_without_gain(self) -> int:
        """A lower loss is a gain too, since BLEU can stall for long while the model improves."""
        every = self.settings.valid_every
        losses = {
            row["update"]: math.inf if row["valid_loss"] is None else row["valid_loss"]
            for row in self.run.rows()
            if row["update"] >= self._competes_from and row["update"] % every == 0
        }
        lowest = min(losses, key=lambda update: losses[update], default=0)
        last_gain = max(self.state.best_update or 0, lowest)
        return sum(update > last_gain for update in losses)

    def _update(self) -> None:
        started, number = time.monotonic(), self.state.update + 1
        if self.eal.enabled and number == self.eal.warmup + 1:
            say(f"EAL starts at update {number}")
        if number > 1 and number - 1 == self.settings.both_ways:
            say(f"from update {number}, only source to target is trained")
            self.stream = Stream(self.batches, self.settings.seed, self.stream.epoch + 1)
        batches = self.stream.batches
        # Every rank plans all ranks' batches, and so knows the global token count by itself.
        planned = [next(self.stream) for _ in range(self.settings.accumulate * self.ranks.count)]
        tokens = sum(map(batches.target_tokens, planned))
        with_eal = self.eal.enabled and number > self.eal.warmup
        if with_eal and self.eal.share < 1:
            # The first rows get the second pass, and must not always be the longest.
            shuffle = np.random.default_rng([self.settings.seed, number]).permutation
            planned = [shuffle(pairs) for pairs in planned]
        rank_batches = list(map(batches.collate, planned[self.ranks.rank :: self.ranks.count]))
        if self.ranks.device.type == "cuda" and with_eal != self._checked_with_eal:
            self_check.check(self.updater, rank_batches[0], with_eal)
            self._checked_with_eal = with_eal
        self.updater.update(number, rank_batches, tokens, with_eal)
        self.state.update = number
        self.state.precisions = sorted({*self.state.precisions, self.updater.precision})
        if number % REPORT_EVERY == 0 or number == self.settings.max_updates:
            self._require_finite()
            self.forecast.note(number)
        self.state.seconds += time.monotonic() - started
        self.progress.advance(1, tokens)

    def _require_finite(self) -> None:
        if self.updater.skipped_streak >= MOST_SKIPPED_IN_A_ROW:
            raise UserError(
                f"by update {self.state.update}, {MOST_SKIPPED_IN_A_ROW} in a row had a non-finite "
                "loss or gradient. Start a new run with a lower train.learning_rate, a "
                "train.clip_norm, or train.precision=fp32."
            )

    def _after_update(self, last: bool) -> None:
        state, settings = self.state, self.settings
        if state.reported == state.update:
            if last:
                self._publish()
            return
        scheduled = state.update % settings.valid_every == 0
        validates, regular = scheduled or last, scheduled or state.update % REPORT_EVERY == 0
        if validates or regular:
            self._report(validates)
        if regular:  # so a run that is taken further logs the losses of one that never stopped
            self.updater.forget_losses()
        state.reported = state.update
        due = settings.save_every > 0 and state.update % settings.save_every == 0
        if validates or due or time.monotonic() - self._saved_at >= 60 * settings.save_minutes:
            self._save()

    def _report(self, validates: bool) -> None:
        losses = self.updater.mean_losses()
        self.progress.note = "  ".join(f"{name} {value:.3f}" for name, value in losses.items())
        row = {"update": self.state.update, "loss": math.nan} | losses
        row["learning_rate"] = learning_rate(self.settings, max(1, self.state.update))
        row |= {"epoch": self.stream.epoch + 1, "world_size": self.ranks.count}
        row["skipped"] = int(self.updater.skipped)
        if self.updater.precision == "fp16":
            row["loss_scale"] = float(self.updater.loss_scale)
        if row["skipped"]:
            self.progress.note += f"  skipped {row['skipped']}"
        self.metrics.append(row | self._validate() if validates else row)

    def _validate(self) -> dict[str, float]:
        state, valid = self.state, self.validation(self.updater, self.trained, self.stop.check)
        figures = "  ".join(f"{name} {value:.3f}" for name, value in valid.items())
        say(f"update {state.update}  {self.progress.note}  {figures}")
        score = [valid["valid_bleu"], -valid["valid_loss"]]
        best_is_early = 0 < (state.best_update or 0) < self._competes_from
        replaces_early = best_is_early and state.update > self.eal.warmup
        if math.isfinite(score[1]) and (replaces_early or score > (state.best_score or [])):
            state.best_update, state.best_score = state.update, score
        return valid

    def _save(self) -> None:
        state = self.state
        state.epoch, state.offset = self.stream.epoch, self.stream.offset
        self.run.checkpoints.save(self.updater.state(), state)
        self._publish()
        self.run.checkpoints.prune(self.settings.keep_checkpoints, state.best_update)
        self._saved_at = time.monotonic()

    def _publish(self) -> None:
        update = self.state.update if self.state.best_update is None else self.state.best_update
        if self._published != update:
            weights = self.run.checkpoints.weights(update)
            write_tensors(self.run.weights_path, weights, {"update": update})
            self._published = update

    def _stop(self) -> None:
        if self.ranks.main and self.state.update > 0:
            self._save()
        say(f"stopped at update {self.state.update}. The same command goes on from there.")
        self.ranks.wait()  # a launcher kills all ranks once one has ended
        raise Stopped(self.stop.signal_number or signal.SIGTERM)

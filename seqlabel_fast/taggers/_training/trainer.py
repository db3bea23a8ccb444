"""The epochs of a run: learn, score, save, report, and stop in time."""

import math
import sys
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from time import perf_counter

import numpy as np
import torch
from rich.console import Console
from rich.progress import Progress

from .._models import training_batches
from .._tagger import tagger_of
from .development import calibrate, score
from .examples import Examples
from .learner import Learner
from .output import Epoch, OutputFolder


def best_epoch(history: Sequence[Epoch]) -> Epoch:
    """Of equals the last, which has trained longest."""
    return max(reversed(history), key=_merit)


def has_stalled(history: Sequence[Epoch], patience: int) -> bool:
    """A model that has found no right span yet has not begun to learn, and goes on."""
    best = max(history, key=_merit, default=None)  # of equals the first
    return bool(best and best.f1 and len(history) - best.epoch >= patience)


def _merit(epoch: Epoch) -> tuple[float, float]:
    return epoch.f1 or 0, epoch.accuracy or 0


@dataclass(kw_only=True)
class Trainer:
    learner: Learner
    size: int  # of the corpus, in sentences. The learner may have some in two cuts
    development: Examples
    seed: int
    folder: OutputFolder
    is_held_out: bool  # whether `development` was taken from the training text
    progress: bool  # whether to show it on standard error

    def run(self, resume: bool, overwrite: bool) -> None:
        learner, folder, processes = self.learner, self.folder, self.learner.processes
        where = "" if folder.is_temporary else f" in {folder.path}"
        if resume and processes.ask_main(lambda: folder.has_finished(overwrite=overwrite)):
            self._say(f"this run has ended already, and its model is{where}")
            return
        if resume and processes.ask_main(folder.has_checkpoint):
            with processes.together():
                learner.restore(folder.load_checkpoint())
            processes.on_main(self._publish)
            self._say(f"resuming after epoch {len(folder.history)}")
        self._announce()
        history, recipe = folder.history, learner.recipe
        while len(history) < recipe.epochs and not has_stalled(history, recipe.patience):
            history.append(epoch := self._epoch(len(history) + 1))
            processes.on_main(self._save)
            self._say(
                f"epoch {epoch.epoch}/{recipe.epochs}: loss {epoch.loss:.4f}, "
                f"{self._scores(epoch)}, {epoch.seconds:.1f} s"
            )
        processes.on_main(self._finish)
        best = best_epoch(history)
        self._say(f"kept epoch {best.epoch}{where}: {self._scores(best)}")

    def _announce(self) -> None:
        spec = self.learner.model.spec
        scoring = "keeping the last epoch, since they are too few to hold any out"
        if self.development:
            scoring = f"scoring {len(self.development):,}" + " of the same file" * self.is_held_out
        self._say(
            f"training {spec.name} on {self.size:,} sentences with "
            f"{len(spec.labels)} {spec.scheme or 'plain'} labels, and {scoring}"
        )

    def _say(self, line: str) -> None:
        if self.progress:
            with suppress(OSError):  # a log that was closed or is full should not cost the model
                print(line, file=sys.stderr, flush=True)

    def _scores(self, epoch: Epoch) -> str:
        if epoch.accuracy is None or epoch.f1 is None:
            return "no development score"
        f1 = f", F1 {100 * epoch.f1:.2f}" if self.learner.model.spec.scheme else ""
        return f"development accuracy {100 * epoch.accuracy:.2f}{f1}"

    def _epoch(self, number: int) -> Epoch:
        start = perf_counter()
        tokens, processes = sum(self.learner.lengths), self.learner.processes
        (loss,) = processes.total(self._learn(number) / tokens)
        speed = tokens / (perf_counter() - start)
        if not math.isfinite(loss) or not self.learner.is_finite():
            raise ValueError(f"training diverged in epoch {number}; lower `learning_rate=`")
        accuracy = f1 = None
        if self.development:
            accuracy, f1 = processes.total(*processes.on_main(self._score) or (0.0, 0.0))
        return Epoch(number, loss, accuracy, f1, round(perf_counter() - start, 3), round(speed))

    def _learn(self, number: int) -> float:
        """An epoch's random choices follow from its number, so a resumed run repeats them."""
        learner, epochs = self.learner, self.learner.recipe.epochs
        batches = training_batches(learner.lengths, learner.recipe.batch_size, [self.seed, number])
        seeds = np.random.SeedSequence([self.seed, number], spawn_key=[learner.processes.rank])
        torch.manual_seed(int(seeds.generate_state(1)[0]))
        learner.model.train()
        total = torch.zeros((), device=learner.processes.device)
        with ExitStack() as stack:
            counted: Iterable[list[int]] = batches
            if self.progress and sys.stderr.isatty():
                bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
                title = f"epoch {number}/{epochs}"
                counted = stack.enter_context(bar).track(batches, description=title)
            for step, batch in enumerate(counted):
                total += learner.step(batch, (number - 1 + (step + 0.5) / len(batches)) / epochs)
                if step == (len(batches) - 1) // 2:
                    learner.update_average(2 * number - 2)
        learner.update_average(2 * number - 1)
        return total.item()

    def _score(self) -> tuple[float, float]:
        with self.learner.holding(self.learner.averages) as model:
            return score(tagger_of(model), self.development)

    def _save(self) -> None:
        if is_best := best_epoch(self.folder.history) is self.folder.history[-1]:
            self.learner.keep()
        # The checkpoint comes first, since a resumed run can redo the rest from it.
        self.folder.save_checkpoint(self.learner.state(is_best=is_best))
        if is_best:
            self._publish()
        self.folder.write_log()

    def _publish(self) -> None:
        with self.learner.holding(self.learner.best) as model:
            self.folder.save_best(model)

    def _finish(self) -> None:
        """Confidences are calibrated once, for the best epoch."""
        with self.learner.holding(self.learner.best) as model:
            found = calibrate(tagger_of(model), self.development) if self.development else None
            self.folder.finish(model, found)
        if found:
            self._say(
                f"confidences: a temperature of {found.temperature:.2f} takes the development "
                f"calibration error from {found.before:.1%} to {found.after:.1%}"
            )

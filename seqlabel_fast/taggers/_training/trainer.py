"""The epochs of a run: learn, score, save, and stop in time."""

import math
from dataclasses import dataclass
from time import perf_counter

import numpy as np
import torch

from seqlabel_fast import scoring
from seqlabel_fast._inputs import warn

from .._calibration import calibrate
from .._models import training_batches
from .._storage import Epoch, OutputFolder, has_stalled
from .._tagger import Tagger, tagger_of
from .development import development_scheme
from .examples import Examples
from .learner import Learner
from .progress import Display


@dataclass(kw_only=True)
class Trainer:
    learner: Learner
    development: Examples | None
    seed: int
    folder: OutputFolder
    display: Display

    def resume(self) -> None:
        with self.learner.processes.together():
            self.learner.restore(self.folder.load_checkpoint())
        self.learner.processes.on_main(self._publish)
        self.learner.processes.on_main(self._replace_lost_best)
        self.display.say(f"resuming after epoch {len(self.folder.history)}")

    def run(self) -> None:
        folder, recipe, processes = self.folder, self.learner.recipe, self.learner.processes
        history = folder.history
        while len(history) < recipe.epochs and not has_stalled(history, recipe.patience):
            epoch = self._epoch(len(history) + 1)
            history.append(epoch)
            processes.on_main(self._save)
            self.display.say(
                f"epoch {epoch.epoch}/{recipe.epochs}: loss {epoch.loss:.4f}, "
                f"{self.display.scores(epoch)}, {epoch.seconds:.1f} s"
            )
        processes.on_main(self._replace_lost_best)
        processes.on_main(self._finish)

    def _finish(self) -> None:
        """Confidences are calibrated once, for the best epoch."""
        found, development = None, self.development
        if development:
            tagger = Tagger.load(self.folder.home, device=self.learner.processes.device)
            found = calibrate(tagger, development.features or development.tokens, development.tags)
        self.folder.finish(found)
        if found:
            self.display.say(
                f"confidences: a temperature of {found.temperature:.2f} takes the development "
                f"calibration error from {found.before:.1%} to {found.after:.1%}"
            )

    def _epoch(self, number: int) -> Epoch:
        start = perf_counter()
        tokens, processes = sum(self.learner.lengths), self.learner.processes
        (loss,) = processes.total(self._learn(number) / tokens)
        speed = tokens / (perf_counter() - start)
        if not math.isfinite(loss) or not self.learner.is_finite():
            raise ValueError(f"training diverged in epoch {number}; lower `learning_rate=`")
        accuracy = f1 = None
        if development := self.development:
            scores = processes.on_main(lambda: self._score(development))
            accuracy, f1 = processes.total(*scores or (0.0, 0.0))
        return Epoch(number, loss, accuracy, f1, round(perf_counter() - start, 3), round(speed))

    def _learn(self, number: int) -> float:
        """An epoch's random choices follow from its number, so a resumed run repeats them."""
        learner, epochs = self.learner, self.learner.recipe.epochs
        batches = training_batches(learner.lengths, learner.recipe.batch_size, [self.seed, number])
        seeds = np.random.SeedSequence([self.seed, number], spawn_key=[learner.processes.rank])
        torch.manual_seed(int(seeds.generate_state(1)[0]))
        learner.model.train()
        total = torch.zeros((), device=learner.processes.device)
        with self.display.bar(batches, f"epoch {number}/{epochs}") as counted:
            for step, batch in enumerate(counted):
                total += learner.step(batch, (number - 1 + (step + 0.5) / len(batches)) / epochs)
                if step == (len(batches) - 1) // 2:
                    learner.update_average(2 * number - 2)
        learner.update_average(2 * number - 1)
        return total.item()

    def _score(self, development: Examples) -> tuple[float, float]:
        """The F1 of raw texts is that of `annotate`, by character offsets."""
        documents = development.documents
        with self.learner.averaged() as model:
            tagger = tagger_of(model)
            predicted = tagger.tag(development.features or development.tokens)
            found = tagger.annotate([x.text for x in documents]) if documents else []
        scheme = development_scheme(model.spec)
        scores = scoring.score(development.tags, predicted, scheme=scheme, raw=scheme is None)
        if documents:
            spans = [[(x.start, x.end, x.type) for x in each.entities] for each in found]
            return scores.accuracy, scoring.score_spans([x.spans for x in documents], spans).f1
        return scores.accuracy, scores.f1 if scheme else scores.accuracy

    def _save(self) -> None:
        # The checkpoint comes first, since a resumed run can redo the rest from it.
        self.folder.save_checkpoint(self.learner.state())
        self._publish()

    def _publish(self) -> None:
        if self.folder.best is self.folder.history[-1]:
            with self.learner.averaged() as model:
                self.folder.save_best(model)
        self.folder.write_log()

    def _replace_lost_best(self) -> None:
        """If the best model has gone from the folder, the present one takes its place."""
        folder = self.folder
        if not folder.holds_best():
            warn(
                f"{folder.path}: the model of epoch {folder.best.epoch} is missing or damaged; "
                f"keeping the best from epoch {len(folder.history)} on"
            )
            folder.forget_best()
            self._save()

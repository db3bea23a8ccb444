"""The steps of a run, and its epochs: learn, score, save, report, and stop in time."""

import math
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from time import perf_counter

import numpy as np
import torch
from rich.console import Console
from rich.progress import Progress
from torch import Tensor
from torch.nn.utils import get_total_norm

from seqlabel_fast._inputs import IGNORED_TAG

from .._devices import autocast
from .._models import Model, Recipe, training_batches
from .._tagger import tagger_of
from .development import calibrate, score
from .distributed import Processes
from .examples import Examples
from .output import Epoch, OutputFolder

_MIN_AVERAGING_RATE = 0.2
# For fp16. Each halving of too high a scale costs a step, and a summed loss is large already.
_FIRST_SCALES = {"sum": 2.0**4, "token_mean": 2.0**13}


class Learner:
    """A step, and all the state that steps leave. Each process computes its share of a batch."""

    def __init__(
        self,
        model: Model,
        examples: Examples,
        recipe: Recipe,
        processes: Processes,
        precision: str = "fp32",
    ) -> None:
        self.model = model.to(processes.device)
        self.lengths = [len(x.tokens) for x in examples]
        self.recipe, self.processes, self._precision = recipe, processes, precision
        self._encoded = model.encode(examples.tokens, examples.features)
        ids = {label: id_ for id_, label in enumerate(model.spec.labels)}
        self._tags = [np.array([ids[tag] for tag in tags], np.int16) for tags in examples.tags]
        self._wrapped = processes.wrap(model)
        self._weights = {name: x for name, x in model.weights().items() if x.requires_grad}
        self.averages = _copied(self._weights, processes.device) if recipe.averaged else {}
        self.best: dict[str, Tensor] = {}  # the best epoch's weights, on the CPU
        self._optimizers = model.optimizers(recipe.learning_rate)
        self._scaler = torch.GradScaler(
            processes.device.type, _FIRST_SCALES[recipe.reduction], enabled=precision == "fp16"
        )

    def backward(self, batch: Sequence[int]) -> Tensor:
        """Leave the gradient of the whole batch in the model; return this process's summed loss."""
        share = batch[self.processes.rank :: self.processes.size]
        # A process with no sentence still takes part in the sum of gradients, and adds zero.
        indices = share or batch[:1]
        tags = np.full((len(indices), max(self.lengths[i] for i in indices)), IGNORED_TAG)
        for row, index in zip(tags, indices, strict=True):
            row[: self.lengths[index]] = self._tags[index]
        for weight in self._weights.values():
            weight.grad = None
        inputs = self.model.collate(self._encoded, indices)
        with autocast(self.processes.device, self._precision):
            loss = self._wrapped(inputs, torch.from_numpy(tags).to(self.processes.device))
        loss = loss if share else loss * 0
        # DistributedDataParallel takes the mean over the processes, where their sum is wanted.
        factor = float(self.processes.size)
        if self.recipe.reduction == "token_mean":
            factor /= sum(self.lengths[index] for index in batch)
        self._scaler.scale(loss * factor).backward()
        return loss.detach()

    def step(self, batch: Sequence[int], progress: float) -> Tensor:
        loss = self.backward(batch)
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                full_rate = group.setdefault("initial_lr", group["lr"])
                group["lr"] = full_rate * self.model.schedule(progress)
            self._scaler.unscale_(optimizer)
        self._clip()
        for optimizer in self._optimizers:
            self._scaler.step(optimizer)
        self._scaler.update()
        return loss

    def is_finite(self) -> bool:
        return all(weight.detach().sum().isfinite() for weight in self._weights.values())

    def _clip(self) -> None:
        """As `clip_grad_norm_`, which refuses sparse gradients."""
        gradients = [x.grad for x in self._weights.values() if x.grad is not None]
        values = [x._values() if x.is_sparse else x for x in gradients]
        factor = (self.recipe.max_norm / get_total_norm(values)).clamp(max=1)
        # After an overflow in fp16, an optimizer whose own gradients are finite still steps.
        factor = factor.nan_to_num(0)
        if not factor.is_cpu or factor < 1:  # elsewhere, looking would wait for the device
            for value in values:
                value.mul_(factor)

    @torch.no_grad()
    def update_average(self, count: int) -> None:
        """`count` is the number of updates before this one. Early weights fade fastest."""
        for name, average in self.averages.items():
            average.lerp_(self._weights[name], min(1, max(_MIN_AVERAGING_RATE, 3 / (count + 3))))

    def keep(self) -> None:
        """Take the present epoch as the best."""
        self.best = _copied(self.averages or self._weights)

    @contextmanager
    def holding(self, weights: Mapping[str, Tensor]) -> Iterator[Model]:
        """The model, with these weights for a while."""
        own = _copied(self._weights if weights else {})
        _assign(self._weights, weights)
        try:
            yield self.model.eval()
        finally:
            _assign(self._weights, own)

    def state(self, *, is_best: bool) -> dict[str, Tensor]:
        """The best weights are left out while they are the present ones."""
        parts = {"weight": self._weights, "average": self.averages}
        parts["best"] = {} if is_best else self.best
        state = {f"{part}/{name}": x.detach() for part in parts for name, x in parts[part].items()}
        for number, optimizer in enumerate(self._optimizers):
            for index, entries in optimizer.state_dict()["state"].items():
                state |= {f"optimizer/{number}/{index}/{key}": x for key, x in entries.items()}
        for key, value in self._scaler.state_dict().items():
            kind = torch.int64 if isinstance(value, int) else torch.float64
            state[f"scaler/{key}"] = torch.tensor(value, dtype=kind)
        return state

    def restore(self, state: Mapping[str, Tensor]) -> None:
        _assign(self._weights, _under(state, "weight/"))
        _assign(self.averages, _under(state, "average/"))
        self.best = _copied(_under(state, "best/") or self.averages or self._weights)
        for number, optimizer in enumerate(self._optimizers):
            entries: dict[int, dict[str, Tensor]] = {}
            for path, tensor in _under(state, f"optimizer/{number}/").items():
                index, key = path.split("/")
                entries.setdefault(int(index), {})[key] = tensor.clone()
            optimizer.load_state_dict({**optimizer.state_dict(), "state": entries})
        self._scaler.load_state_dict({k: x.item() for k, x in _under(state, "scaler/").items()})


def _under(state: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): x for name, x in state.items() if name.startswith(prefix)}


def _copied(tensors: Mapping[str, Tensor], device: torch.device | str = "cpu") -> dict[str, Tensor]:
    return {name: x.detach().to(device, copy=True) for name, x in tensors.items()}


def _assign(tensors: Mapping[str, Tensor], values: Mapping[str, Tensor]) -> None:
    for name, value in values.items():
        tensors[name].detach().copy_(value)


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

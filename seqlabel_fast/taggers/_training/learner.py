"""One step of training, and all the state that steps leave behind."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import get_total_norm

from seqlabel_fast._inputs import IGNORED_TAG

from .._devices import autocast
from .._models import Model, Recipe
from .distributed import Processes
from .examples import Examples

_MIN_AVERAGING_RATE = 0.2
# For fp16. Each halving of too high a scale costs a step, and a summed loss is large already.
_FIRST_SCALES = {"sum": 2.0**4, "token_mean": 2.0**13}


class Learner:
    """Every process is given the same batches, and computes its share of each."""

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

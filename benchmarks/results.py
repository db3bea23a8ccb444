"""What a run measured, as it is kept in JSON. Every suite gives rows of the one kind."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

OURS = "seqlabel_fast"
GRAPHED = "-graphed"  # ends the label of a call that is replayed as a CUDA graph
# Whole pages are counted, and malloc and Python keep a few in hand.
MEMORY_RESOLUTION = 64_000

# `tokens` is seconds a token, shown as a rate. A `number`, such as an F1, gets no ratio.
Unit = Literal["seconds", "tokens", "bytes", "number"]


class Target(NamedTuple):
    """A goal for one figure of a row divided by another. The rows that share it meet it or not."""

    name: str
    goal: float
    label: str
    base: str = OURS
    at_most: bool = False
    of_mean: bool = False  # the geometric mean of those rows, and not each of them
    least: float = 0  # a row counts only if its figure for `label` is above this


@dataclass
class Figure:
    """A contender's median seconds, peak bytes or score, and the error that its check found."""

    value: float
    error: float = 0.0
    spread: float | None = None
    samples: list[float] = field(default_factory=list)


@dataclass
class Row:
    """A measured case. Each of its labels is in `figures`, or in `missing` with the reason."""

    suite: str
    title: str
    place: str
    threads: int
    unit: Unit
    labels: list[str]
    peers: list[str] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)
    figures: dict[str, Figure] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)

    def ratio(self, label: str, base: str) -> float | None:
        if self.unit == "number" or not (self.resolves(label) and self.resolves(base)):
            return None
        return self.figures[label].value / self.figures[base].value

    def resolves(self, label: str) -> bool:
        """Whether it has a figure, and one large enough to compare."""
        is_bytes = self.unit == "bytes"
        return label in self.figures and (
            not is_bytes or self.figures[label].value >= MEMORY_RESOLUTION
        )

    def against_first(self, label: str) -> float | None:
        """A graphed peer meets our graphed call."""
        first = self.labels[0]
        is_graphed_peer = label in self.peers and label.endswith(GRAPHED)
        return self.ratio(label, first + GRAPHED if is_graphed_peer else first)

    def leads(self) -> dict[str, float]:
        return {peer: lead for peer in self.peers if (lead := self.against_first(peer))}


@dataclass
class Run:
    command: str
    quick: bool
    environment: dict[str, Any] = field(default_factory=dict)
    suites: dict[str, str] = field(default_factory=dict)  # each one's docstring
    rows: list[Row] = field(default_factory=list)

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=1) + "\n"

    @classmethod
    def load(cls, path: Path) -> "Run":
        run = cls(**json.loads(path.read_bytes()))
        run.rows = [_row(**fields) for fields in vars(run)["rows"]]
        return run


def _row(targets: list[Any], figures: dict[str, Any], **others: Any) -> Row:
    loaded = {label: Figure(**fields) for label, fields in figures.items()}
    return Row(targets=[Target(*target) for target in targets], figures=loaded, **others)

"""A run in files. Its page has the peers' wins, and then each suite's tables."""

import math
from argparse import Namespace
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean
from urllib.parse import quote

from benchmarks import environment
from benchmarks.results import MEMORY_RESOLUTION, Row, Run, Target
from benchmarks.tables import TIMES, duration, escape, number, ratio, size, table, threads_label

_SHOW = {
    "seconds": duration,
    "tokens": lambda seconds: f"{number(1 / seconds)} tokens/s",
    "bytes": size,
    "number": lambda value: f"{round(value, 2):g}",
}
_LEGEND = (
    "A time is the median of a call ± half the distance between the quartiles. In bold is its "
    "ratio to the row's first time or size, so above 1 the first is better."
)


def path_of(run: Run, options: Namespace, *, is_whole: bool) -> Path:
    """A run that is quick, filtered or broken off must not replace a whole one."""
    corpus = options.train or options.test
    parts = [*options.suite, corpus and corpus.stem, run.environment["backend"]]
    if not is_whole or options.quick or options.operation or options.shape or options.peer:
        parts.append("partial")
    return options.out / f"{'-'.join(filter(None, parts))}.json"


def save(run: Run, path: Path, *, with_chart: bool = False) -> None:
    """The JSON and its page, each of which appears whole. The chart is slow to draw."""
    picture, drawn = path.with_suffix(".png"), False
    if with_chart and find_spec("matplotlib"):
        from benchmarks import chart

        drawn = chart.draw(run, picture)
    draft = path.with_suffix(".draft")
    texts = {path: run.to_json(), path.with_suffix(".md"): page(run, picture.name * drawn)}
    for file, text in texts.items():
        draft.write_text(text, encoding="utf-8")
        draft.replace(file)


def page(run: Run, chart: str = "") -> str:
    """`chart` is the name of a picture that lies beside it."""
    parts = [
        f"# Benchmarks: {escape(environment.hardware(run.environment))}",
        environment.summary(run.environment),
        f"Measured by:\n\n    {' '.join(run.command.splitlines())}",
        "**A quick run: its few samples prove nothing about speed.**" * run.quick,
        chart and f"![How many times faster than each peer, by shape]({quote(chart)})",
        *_losses(run),
        _LEGEND,
        *sections(run),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def progress(row: Row) -> str:
    return ", ".join(f"{label} {_cell(row, label).replace('**', '')}" for label in row.labels)


def verdict(run: Run) -> str:
    """The targets, and every case that a peer wins or could not run."""
    parts = []
    if targets := [_target_cells(*each) for each in figures_by_target(run).items()]:
        tuned_for = "an H100" if run.environment["gpu"] else "AVX-512"
        header = ["Target", "Goal", "Measured, worst to best", "Result"]
        note = f"The goals are set for {tuned_for}, and each must hold on every shape."
        parts += ["## Targets", note, table(header, targets, text_columns=len(header))]
    return "\n\n".join([*parts, *_losses(run)])


def _losses(run: Run) -> list[str]:
    parts = []
    if leads := [(row, *each) for row in run.rows for each in row.leads().items()]:
        wins = [[r.title, _place(r), peer, ratio(1 / lead)] for r, peer, lead in leads if lead < 1]
        listed = table(["Call", "At", "Peer", "Faster or smaller by"], wins, text_columns=3)
        parts += ["## Where a peer wins", listed if wins else f"In none of {len(leads)} cases."]
    # The reasons that are too long for a table's cell.
    absent = [(k, why) for row in run.rows for k, why in row.missing.items() if ":" in why]
    if lines := dict.fromkeys(f"- {label}: {escape(why)}" for label, why in absent):
        parts += ["## Not measured", "\n".join(lines)]
    return parts


def figures_by_target(run: Run) -> dict[Target, dict[str, float]]:
    """Each target's ratio at each place where it was measured."""
    found: dict[Target, dict[str, float]] = {}
    for target in dict.fromkeys(target for row in run.rows for target in row.targets):
        rows = [row for row in run.rows if target in row.targets]
        rows = [row for row in rows if row.ratio(target.label, target.base)]
        rows = [row for row in rows if row.figures[target.label].value > target.least]
        found[target] = (_means if target.of_mean else _ratios)(target, rows)
    return found


def _ratios(target: Target, rows: list[Row]) -> dict[str, float]:
    has_titles = len({row.title for row in rows}) > 1
    return {
        f"{row.title}, " * has_titles + _place(row): row.ratio(target.label, target.base)
        for row in rows
    }


def _means(target: Target, rows: list[Row]) -> dict[str, float]:
    """The peer gets its best time on that many threads or fewer, since more may slow it down."""

    def lead(row: Row) -> float:
        same = [x for x in rows if (x.title, x.place) == (row.title, row.place)]
        best = min(x.figures[target.label].value for x in same if x.threads <= row.threads)
        return best / row.figures[target.base].value

    return {
        threads_label(threads): geometric_mean(lead(row) for row in rows if row.threads == threads)
        for threads in sorted({row.threads for row in rows})
    }


def _target_cells(target: Target, figures: dict[str, float]) -> list[str]:
    sign = -1 if target.at_most else 1
    name = target.name + ", geometric mean" * target.of_mean
    goal = f"{'≤' if target.at_most else '≥'} {target.goal:.3g}{TIMES}"
    if not figures:
        return [name, goal, "", "not measured"]
    places = sorted(figures, key=lambda place: sign * figures[place])
    shown = {place: _against_us(target, figures[place]) for place in places}
    measured = " to ".join(dict.fromkeys([shown[places[0]], shown[places[-1]]]))
    misses = [f"{shown[x]} at {x}" for x in places if sign * figures[x] < sign * target.goal]
    result = f"**missed** in {len(misses)} of {len(places)}: {'; '.join(misses)}"
    return [name, goal, measured, result if misses else "met"]


def _against_us(target: Target, figure: float) -> str:
    """Rounds away from the goal's good side, so that no miss reads as a hit."""
    scale = 100 if figure < 10 else 10 if figure < 100 else 1
    rounding = math.ceil if target.at_most else math.floor
    return f"{rounding(round(figure * scale, 6)) / scale:,g}{TIMES}"


def sections(run: Run) -> Iterator[str]:
    for suite, description in run.suites.items():
        if not (rows := [row for row in run.rows if row.suite == suite]):
            continue
        heading, _, note = description.partition("\n\n")
        yield from filter(None, (f"## {heading.rstrip('.')}", note))
        for title in dict.fromkeys(row.title for row in rows):
            own = [row for row in rows if row.title == title]
            labels = [*dict.fromkeys(label for row in own for label in row.labels)]
            cells = [[_place(row), *(_cell(row, label) for label in labels)] for row in own]
            yield from (f"### {title}", table(["", *labels], cells))


def _place(row: Row) -> str:
    return row.place if row.threads == 1 else f"{row.place} on {threads_label(row.threads)}"


def _cell(row: Row, label: str) -> str:
    if label not in row.figures:
        return escape(row.missing.get(label, "").partition(":")[0])
    if not row.resolves(label):
        return f"under {size(MEMORY_RESOLUTION)}"
    figure = row.figures[label]
    text = _SHOW[row.unit](figure.value)
    text += "" if figure.spread is None else f" ±{figure.spread:.0%}"
    factor = label != row.labels[0] and row.against_first(label)
    return f"**{ratio(factor)}** ({text})" if factor else text

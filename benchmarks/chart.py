"""A run as a picture: how many times faster than each peer, shape by shape."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import NullLocator

from benchmarks import environment
from benchmarks.results import OURS, Row, Run
from benchmarks.tables import TIMES, duration, ratio, threads_label

# Okabe and Ito's colours, which colour-blind readers can tell apart.
PEERS = {
    "pytorch-crf": ("pytorch-crf", "#0072B2"),
    "jax": ("JAX, jitted", "#E69F00"),
    "torch-struct": ("torch-struct", "#999999"),
    "torch-graphed": ("PyTorch loop (both graphed)", "#D55E00"),
    "torch": ("F.cross_entropy", "#009E73"),
    "torch-compiled": ("F.cross_entropy, compiled", "#CC79A7"),
    "liger": ("Liger", "#56B4E9"),
    "quack": ("quack", "#F0E442"),
}
# Room for a bar's label beyond its end, as a factor on the logarithmic axis.
LABEL_ROOM = 4


def draw(run: Run, path: Path) -> bool:
    """Draws the lowest thread count. Returns False, and writes nothing, if no peer was timed."""
    rows = [row for row in run.rows if row.suite == "peers" and row.leads()]
    if not rows:
        return False
    threads = min(row.threads for row in rows)
    rows = [row for row in rows if row.threads == threads]
    titles = dict.fromkeys(row.title for row in rows)
    panels = [[row for row in rows if row.title == title] for title in titles]
    columns = min(2, len(panels))
    lines = -(-len(panels) // columns)
    height = 1.2 + lines * (1 + 0.5 * max(map(len, panels)))
    figure = Figure(figsize=(11, height), layout="constrained")
    leads = [1, *(lead for row in rows for lead in row.leads().values())]
    for index, panel_rows in enumerate(panels, start=1):
        panel = figure.add_subplot(lines, columns, index)
        _draw_bars(panel, panel_rows)
        _draw_axes(panel, panel_rows, min(leads) / 1.2, max(leads) * LABEL_ROOM)
    where = environment.hardware(run.environment)
    where += "" if run.environment["gpu"] else f", {threads_label(threads)}"
    figure.suptitle(f"How many times faster {OURS} is than each peer\n{where}", parse_math=False)
    shown = [PEERS[peer] for peer in PEERS if any(peer in row.leads() for row in rows)]
    handles = [Patch(label=label, color=colour) for label, colour in shown]
    figure.legend(handles=handles, loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(path, dpi=110)
    return True


def _draw_bars(panel: Axes, rows: list[Row]) -> None:
    """Bars start at 1, so a peer's win points to the left."""
    thickness = 0.8 / max(2, *(len(row.leads()) for row in rows))
    for line, row in enumerate(rows):
        leads = row.leads()
        for slot, (peer, lead) in enumerate(leads.items()):
            y = line + (slot - (len(leads) - 1) / 2) * thickness
            panel.barh(y, lead - 1, thickness * 0.9, left=1, color=PEERS[peer][1])
            label = ratio(lead) + (" (the peer wins)" if lead < 1 else "")
            panel.text(max(lead, 1) * 1.08, y, label, va="center_baseline", fontsize=8.5)


def _draw_axes(panel: Axes, rows: list[Row], low: float, high: float) -> None:
    panel.set_title(rows[0].title, loc="left", fontweight="bold", fontsize=11)
    labels = [f"{row.place}\n{duration(row.figures[OURS].value)}" for row in rows]
    panel.set_yticks(range(len(rows)), labels, fontsize=9)
    panel.set_ylabel("Shape and our time")
    panel.set_ylim(len(rows) - 0.5, -0.5)
    panel.set_xscale("log")
    panel.set_xlim(low, high)
    panel.xaxis.set_major_formatter(f"{{x:,g}}{TIMES}")
    panel.xaxis.set_minor_locator(NullLocator())
    panel.set_xlabel("Peer's time / ours, log scale")
    panel.axvline(1, color="black", linewidth=0.8)
    panel.grid(axis="x", color="0.9")
    panel.set_axisbelow(True)
    panel.tick_params(axis="y", length=0)
    panel.spines[["top", "right", "left"]].set_visible(False)

"""Draws a benchmark's rows. It needs matplotlib."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from gpuquant.benchmark.report import Row, bandwidth, fastest_peer, like


def plot_rows(rows: Sequence[Row], title: str, path: Path) -> None:
    """A bar for gpuquant and one for the fastest peer, and a mark for the copy."""
    figure = Figure(figsize=(9, 1.4 + 0.26 * len(rows)), layout="constrained")
    axes, places = figure.subplots(), range(len(rows))
    peers = [fastest_peer(row) for row in rows]
    pairs = list(zip(rows, peers, strict=True))
    height, shift = (0.4, 0.2) if any(peers) else (0.7, 0)
    ours = [bandwidth(row, like(row, peer)) for row, peer in pairs]
    axes.barh([n - shift for n in places], ours, height, label="gpuquant")
    if any(peers):
        rates = [bandwidth(row, row["peers"][peer]) if peer else 0 for row, peer in pairs]
        names = {*filter(None, peers)}
        label = names.pop() if len(names) == 1 else "fastest peer"
        axes.barh([n + shift for n in places], rates, height, label=label)
    copies = [bandwidth(row, row["copy"]) for row in rows]
    axes.plot(copies, places, "k|", markersize=11, label="copy")
    axes.set_yticks(places, [row["name"] for row in rows], fontsize=8)
    axes.set(xlabel="GB/s", ylim=(len(rows) - 0.4, -0.6))
    figure.suptitle(title, fontsize=10)
    figure.legend(loc="outside lower right", ncols=3)
    figure.savefig(path, dpi=90)

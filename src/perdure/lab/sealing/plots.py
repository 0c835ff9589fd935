"""Plots as SVG."""

import io
import math
import textwrap

from perdure.lab.sealing.findings import Bars, Heatmap
from perdure.lab.statistics import Estimate
from perdure.system.extras import needing

with needing("lab"):
    import matplotlib
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#777777", "#f0e442")  # Okabe and Ito's


def svg(plot: Bars | Heatmap) -> bytes:
    with matplotlib.rc_context({"svg.hashsalt": "perdure", "text.parse_math": False, "font.size": 9}):
        height = 0.9 + 0.28 * len(plot.rows) if isinstance(plot, Heatmap) else 3.0
        figure = Figure(figsize=(9.5, height), layout="constrained")
        axes = figure.add_subplot()
        if isinstance(plot, Heatmap):
            _heatmap(axes, plot)
        else:
            _bars(axes, plot)
        out = io.BytesIO()
        figure.savefig(out, format="svg", metadata={"Date": None, "Creator": None})
    return out.getvalue()


def _wrapped(labels: list[str]) -> list[str]:
    width = max(8, 100 // max(1, len(labels)))
    return [textwrap.fill(label.replace("_", " "), width, break_long_words=False) for label in labels]


def _bars(axes: Axes, plot: Bars) -> None:
    width = 0.8 / max(1, len(plot.series))
    for number, (name, values) in enumerate(plot.series.items()):
        bars = [one if isinstance(one, Estimate) else Estimate(math.nan if one is None else one) for one in values]
        places = [place - 0.4 + width * (number + 0.5) for place in range(len(bars))]
        colour = _COLOURS[number % len(_COLOURS)]
        # The edge keeps a zero visible, and so apart from a missing value.
        axes.bar(places, [bar.value for bar in bars], width * 0.85, label=name, color=colour, ec=colour, lw=1.5)
        for place, bar in zip(places, bars, strict=True):
            if bar.low is not None and bar.high is not None:
                axes.vlines(place, bar.low, bar.high, color="#222222", linewidth=1)
    axes.set_xticks(range(len(plot.categories)), _wrapped(list(plot.categories)))
    axes.set_ylabel(plot.axis)
    axes.use_sticky_edges = False
    axes.margins(x=0.02, y=0.03)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.tick_params(axis="x", length=0)
    axes.grid(axis="y", color="#e5e5e5")
    axes.set_axisbelow(True)
    if len(plot.series) > 1:
        axes.legend(frameon=False, ncols=min(4, len(plot.series)), loc="lower left", bbox_to_anchor=(0, 1))


def _heatmap(axes: Axes, plot: Heatmap) -> None:
    shares = [[math.nan if value is None else value for value in row] for row in plot.values]
    axes.pcolormesh(shares, cmap="Blues" if plot.good else "Reds", vmin=0, vmax=1.25, edgecolors="white", lw=1.5)
    for down, row in enumerate(plot.values):
        for across, value in enumerate(row):
            label, colour = "–" if value is None else f"{value:.0%}", "white" if (value or 0) > 0.6 else "#222222"
            axes.text(across + 0.5, down + 0.5, label, ha="center", va="center", color=colour)
    axes.set_xticks([place + 0.5 for place in range(len(plot.columns))], _wrapped(list(plot.columns)))
    axes.set_yticks([place + 0.5 for place in range(len(plot.rows))], plot.rows)
    axes.invert_yaxis()
    axes.xaxis.tick_top()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)

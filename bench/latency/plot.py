"""Draws the benchmark's latencies against size: plot.py < results.json > results.svg"""

import json
import sys
from typing import Any

try:
    from matplotlib import colormaps, rc_context
    from matplotlib.figure import Figure
except ImportError as error:
    sys.exit(f"error: a plot needs matplotlib, and {sys.executable} cannot import it: {error}")


def size_name(size: float, _position: object = None) -> str:
    for unit in ["B", "KiB", "MiB"]:
        if size < 1024:
            return f"{size:g} {unit}"
        size /= 1024
    return f"{size:g} GiB"


def draw(results: dict[str, Any]) -> Figure:
    """Baselines are dashed. A wrong result has no point, nor has a time that is not positive."""
    figure = Figure(figsize=(12, 6), layout="constrained")
    axes = figure.subplots()
    series: dict[str, list[dict[str, Any]]] = {}
    for row in results["rows"]:
        if (row["time_us"] or 0) > 0 and row["wrong"] == 0:
            series.setdefault(row["name"], []).append(row)
    for index, (name, rows) in enumerate(series.items()):
        style = ".x"[index // 20 % 2] + ("--" if rows[0].get("baseline") else "-")
        sizes, times = ([row[key] for row in rows] for key in ["size", "time_us"])
        axes.plot(sizes, times, style, color=colormaps["tab20"](index % 20), label=name)
    if (results["floor_us"] or 0) > 0:
        axes.axhline(results["floor_us"], color="black", label="floor")

    axes.set_xscale("log", base=2)
    axes.set_yscale("log", base=2)
    axes.xaxis.set_major_formatter(size_name)
    axes.yaxis.set_major_formatter("{x:.4g}")
    axes.set(xlabel="bytes on each rank", ylabel="us")
    axes.grid(alpha=0.3)
    machine = f"{results['ranks']} ranks on {results['device']}"
    multicast = "with" if results["multicast"] else "without"
    axes.set_title(f"Latency, {results['basis']}: {machine}, {multicast} multicast")
    if axes.lines:
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), ncols=2, fontsize="small")
    return figure


if __name__ == "__main__":
    with rc_context({"svg.fonttype": "none"}):  # text stays text
        draw(json.load(sys.stdin)).savefig(sys.stdout.buffer, format="svg")

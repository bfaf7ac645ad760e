"""What bench/latency/plot.py draws, from made-up results."""

import io
import subprocess
import sys
import unittest

import plot


def row(name, size, time, wrong=0, baseline=False):
    return {"name": name, "size": size, "time_us": time, "wrong": wrong, "baseline": baseline}


def draw(rows, floor=1.0, basis="measured across GPUs"):
    machine = {"basis": basis, "device": "Made-up GPU", "ranks": 2, "multicast": False}
    return plot.draw({**machine, "floor_us": floor, "rows": rows})


class Plot(unittest.TestCase):
    def test_places_right_positive_times_and_the_floor_on_logarithmic_axes(self):
        rows = [row("two_shot", size, time) for size, time in [(8, 4), (16, -1), (32, 1)]]
        rows += [row("two_shot", 64, None), row("two_shot", 128, 2, wrong=1)]
        (axes,) = draw([*rows, row("nccl", 8, 9, baseline=True)]).axes
        ours, nccl, floor = axes.lines
        self.assertEqual((axes.get_xscale(), axes.get_yscale()), ("log", "log"))
        self.assertEqual(ours.get_xydata().tolist(), [[8, 4], [32, 1]])
        self.assertEqual(list(floor.get_ydata()), [1, 1])
        self.assertEqual((ours.get_linestyle(), nccl.get_linestyle()), ("-", "--"))
        legend = [text.get_text() for text in axes.get_legend().get_texts()]
        self.assertEqual(legend, ["two_shot", "nccl", "floor"])

    def test_says_where_it_was_measured(self):
        (axes,) = draw([], basis="measured in loopback").axes
        title = "Latency, measured in loopback: 2 ranks on Made-up GPU, without multicast"
        self.assertEqual(axes.get_title(), title)

    def test_names_sizes_in_binary_units(self):
        names = [plot.size_name(size) for size in [16, 256 << 10, 1 << 30]]
        self.assertEqual(names, ["16 B", "256 KiB", "1 GiB"])

    def test_one_point_or_none_has_finite_coordinates(self):
        for figure in [draw([row("ll8", 8, 2)]), draw([]), draw([], floor=None)]:
            svg = io.StringIO()
            figure.savefig(svg, format="svg")
            self.assertNotRegex(svg.getvalue(), r"\b(nan|inf)\b")

    def test_a_python_without_matplotlib_says_so(self):
        command = [sys.executable, "-I", "-S", plot.__file__]
        result = subprocess.run(command, input="", capture_output=True, text=True, check=False)
        self.assertEqual((result.returncode, result.stdout), (1, ""))
        self.assertIn("error: a plot needs matplotlib", result.stderr)

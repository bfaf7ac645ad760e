"""The all-reduce sample against NumPy, and its refusals."""

import itertools
from functools import reduce

import numpy as np
from cases.reference import round_to_bf16 as to_bf16
from support import WIRES, SampleTest, gradients, launcher

OPS = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum, "avg": np.add}
SHOTS = ("one-shot", "two-shot")
INTEGERS = (np.int32, np.uint32, np.int64, np.uint64)


def in_rank_order(x, op, wide):
    result = reduce(OPS[op], x.astype(wide))
    if op != "avg":
        return result
    if np.issubdtype(wide, np.floating):
        return result / wide(len(x))
    return np.array([abs(int(s)) // len(x) * (-1 if s < 0 else 1) for s in result], dtype=wide)


class Results(SampleTest):
    name = "all_reduce"

    def reduced(self, x, *flags):
        np.save(self.input, x)
        self.sample("--in", self.input, "--out", self.output, *flags, gpus=len(x))
        return np.load(self.output)

    def assert_gives(self, x, expected, *flags):
        with self.subTest(dtype=x.dtype.name, flags=flags):
            self.reduced(x, *flags)
            self.assert_output(self.output, len(x), expected.astype(x.dtype))

    def test_each_float_type_and_operation_gives_numpys_bits(self):
        for op, algo, wire in itertools.product(OPS, SHOTS, WIRES):
            flags = ["--op", op, "--algo", algo, "--wire", wire]
            for dtype in (np.float32, np.float16):
                x = gradients(3, 27, dtype, bad=False) / dtype(4)
                self.assert_gives(x, in_rank_order(x, op, np.float32), *flags)
            x = gradients(3, 27, bad=False)
            self.assert_gives(
                x, to_bf16(in_rank_order(to_bf16(x), op, np.float32)), *flags, "--dtype", "bf16"
            )

    def test_f64_and_each_integer_type_gives_numpys_bits(self):
        random = np.random.default_rng(1)
        for op, algo in itertools.product(OPS, SHOTS):
            x = gradients(3, 7, np.float64, bad=False)
            self.assert_gives(x, in_rank_order(x, op, np.float64), "--op", op, "--algo", algo)
            for dtype in INTEGERS:
                limits = np.iinfo(dtype)
                x = random.integers(limits.min, limits.max, (3, 7), dtype, endpoint=True)
                x[:, 0] = np.array(-1).astype(dtype)
                wide = np.int64 if limits.min < 0 else np.uint64
                self.assert_gives(x, in_rank_order(x, op, wide), "--op", op, "--algo", algo)

    def test_a_nan_reaches_the_result_unless_a_limit_leaves_it_out(self):
        for dtype, op in itertools.product((np.float16, np.float64), ("min", "max")):
            x = np.array([[1, 5], [np.nan, 2], [3, 9]], dtype)
            np.testing.assert_array_equal(
                np.isnan(self.reduced(x, "--op", op)), [[True, False]] * 3
            )
            expected = np.array([1, 2] if op == "min" else [3, 5])
            self.assert_gives(x, expected, "--op", op, "--limit", 8)

    def test_weights_scale_each_rank(self):
        for dtype in (np.float32, np.float64):
            x = np.array([[1, 2], [10, 20]], dtype)
            self.assert_gives(x, np.array([7.75, 15.5]), "--op", "avg", "--weights", "1,3")

    def test_atomic_and_in_switch_sums_meet_the_manuals_bounds(self):
        ranks = 5
        types = {
            "f32": (2.0**-24, 2.0**-126),
            "f16": (2.0**-11, 2.0**-24),
            "bf16": (2.0**-8, 2.0**-126),
        }
        for algo, (dtype, (u, tiny)) in itertools.product(("atomic", "switch"), types.items()):
            with self.subTest(algo=algo, dtype=dtype):
                x = to_bf16(gradients(ranks, 333, bad=False)).astype(np.float16).astype(np.float32)
                x = to_bf16(x)
                got = self.reduced(x, "--algo", algo, "--dtype", dtype).astype(np.float64)
                growth = (
                    (1 + u) ** (ranks + 1)
                    if algo == "atomic"
                    else (1 + u) ** 2 * (1 + 2.0**-24) ** ranks
                )
                bound = (growth - 1) * np.abs(x).sum(0, np.float64) + 2 * ranks * tiny
                self.assertTrue((np.abs(got - x.sum(0, np.float64)) <= bound).all())

    def test_its_own_data_is_checked_for_every_algorithm_and_any_count(self):
        for algo, count in itertools.product((*SHOTS, "atomic", "switch"), (0, 1, 1000)):
            with self.subTest(algo=algo, count=count):
                result = self.sample("--ranks", 3, "--count", count, "--algo", algo, "--lanes", 64)
                self.assertIn("all ranks agree, and match the host's reference", result.stdout)

    def test_auto_goes_by_size(self):
        for count, algo in ((100, "one-shot"), (16384, "two-shot")):
            result = self.sample(
                "--ranks", 32, "--count", count, "--wire", "ll", gpus=32, sim=["--orderly"]
            )
            self.assertIn(algo, result.stdout)

    def test_the_other_collectives_check_themselves(self):
        for ranks in (1, 3, 9):
            result = self.sample("--ranks", ranks, name="collectives", gpus=9)
            self.assertEqual(result.stdout.count(f"right on {ranks} rank"), 6)


class Refusals(SampleTest):
    name = "all_reduce"

    def assert_refused(self, cause, *flags):
        super().assert_refused(cause, "--out", self.output, *flags, on=launcher(2))

    def test_an_unsupported_combination_is_named(self):
        self.assert_refused("atomic max of f32", "--algo", "atomic", "--op", "max")
        self.assert_refused("in-switch sum of f64", "--algo", "switch", "--dtype", "f64")
        self.assert_refused("sum of i32 over SL_SENTINEL", "--dtype", "i32", "--wire", "sentinel")
        self.assert_refused("needs an SL_COUNTED channel", "--algo", "atomic", "--wire", "ll")
        self.assert_refused("--multicast off", "--algo", "switch", "--multicast", "off")
        self.assert_refused(
            "integers take no weights", "--dtype", "u64", "--ranks", 1, "--weights", 2
        )
        self.assert_refused("multiple of 8", "--algo", "atomic", "--lanes", 3)

    def test_bad_flags_are_named(self):
        self.assert_refused("--op takes sum|prod|min|max|avg", "--op", "xor")
        self.assert_refused("--algo takes", "--algo", "ring")
        self.assert_refused("unknown flag --policy", "--policy", "all")

    def test_a_conversion_that_would_change_an_integer_is_refused(self):
        for value, dtype in (
            (0.5, "i32"),
            (np.nan, "i64"),
            (-1.0, "u32"),
            (2**31, "i32"),
            (2**53 + 1, "u64"),
        ):
            np.save(self.input, np.array([[0], [value]]))
            self.assert_refused("rank 1's input", "--in", self.input, "--dtype", dtype)

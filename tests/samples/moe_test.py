"""The MoE sample against NumPy, with its own data, and with bad flags and files."""

import json
from typing import Any

import numpy as np
from cases.reference import round_to_bf16 as to_bf16
from support import SIMULATOR, SampleTest, launcher

# Hidden size, top-k and experts.
SHAPES = [(4096, 2, 8), (2880, 4, 32), (7168, 8, 256), (4096, 22, 512)]
HOSTILE_SEEDS = 3
GROUP = 128


def through_e4m3(x: np.ndarray) -> np.ndarray:
    """What is left of finite values, found by searching a table of the format's numbers."""
    codes = np.arange(0x7F)
    table = np.where(codes < 8, codes / 512, (8 + codes % 8) * 2.0 ** (codes // 8 - 10))
    table = np.concatenate([table[::2], table[1::2]])  # argmin then takes a tie's even code
    out = x.astype(np.float32)
    for first in range(0, x.shape[-1], GROUP):
        group = out[..., first : first + GROUP]
        scale = np.abs(group).max(axis=-1, keepdims=True) / np.float32(448)
        nearest = table[np.abs(np.abs(group / scale)[..., None] - table).argmin(axis=-1)]
        group[...] = np.copysign(nearest, group).astype(np.float32) * scale
    return out


def layer(
    x: np.ndarray, ids: np.ndarray, weights: np.ndarray, experts: int, dtype: str
) -> np.ndarray:
    """A product of two float32 is exact in float64, so each step rounds as a fused one does."""

    def narrow(y: np.ndarray) -> np.ndarray:
        return to_bf16(y) if dtype == "bf16" else y.astype({"f32": "f4", "f16": "f2"}[dtype])

    total = np.zeros(x.shape, np.float32)
    for k in range(ids.shape[-1]):
        chosen = (ids[..., k] >= 0) & (ids[..., k] < experts)
        factor = (ids[..., k][chosen, None] + 1).astype(np.float32)
        result = narrow(x[chosen].astype(np.float32) * factor).astype(np.float64)
        total[chosen] = total[chosen] + weights[..., k][chosen, None] * result
    return narrow(total)


def routing(
    ranks: int, tokens: int, hidden: int, top_k: int, experts: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rank r leaves its last r % (tokens + 1) rows unused: NaN, with ids of -1."""
    random = np.random.default_rng([ranks, tokens, hidden, top_k])
    x = random.normal(size=(ranks, tokens, hidden)).astype(np.float32)
    ids = random.integers(0, experts, (ranks, tokens, top_k), np.int32)
    weights = (random.random(ids.shape) / top_k).astype(np.float32)
    for rank in range(ranks):
        used = tokens - rank % (tokens + 1)
        x[rank, used:], ids[rank, used:], weights[rank, used:] = np.nan, -1, np.nan
    return x, ids, weights


class MoeTest(SampleTest):
    name = "moe"

    def save(self, x: np.ndarray, ids: np.ndarray, weights: np.ndarray) -> None:
        for name, array in (("tokens", x), ("ids", ids), ("weights", weights)):
            np.save(self.directory / f"{name}.npy", array)

    def run_files(self, *flags: object, **options: Any) -> tuple[np.ndarray, dict[str, Any]]:
        self.output.unlink(missing_ok=True)
        result = self.sample(
            "--in", self.directory, "--out", self.output, "--json", *flags, **options
        )
        return np.load(self.output), json.loads(result.stdout.splitlines()[-1])


class Files(MoeTest):
    def test_the_shapes_of_four_models_are_right_under_hostile_seeds(self) -> None:
        for hidden, top_k, experts in SHAPES:
            x, ids, weights = routing(8, 2, hidden, top_k, experts)
            want = layer(to_bf16(np.nan_to_num(x)), ids, weights, experts, "bf16")
            self.save(x, ids, weights)
            for seed in range(1, HOSTILE_SEEDS + 1):
                with self.subTest(hidden=hidden, top_k=top_k, seed=seed):
                    flags = ["--experts", experts, "--dtype", "bf16"]
                    got, report = self.run_files(*flags, sim=["--seed", str(seed)])
                    np.testing.assert_array_equal(got, want)
                    counts = np.bincount(ids[ids >= 0], minlength=experts)
                    self.assertEqual(report["rows_per_expert"], counts.tolist())
                    self.assertEqual(report["invalid_ids"], 0)

    def test_every_layout_gives_the_same_bits_and_per_rank_rounds_each_ranks_sum(self) -> None:
        x, ids, weights = routing(4, 5, 200, 4, 12)
        ids = np.where(ids < 0, -1, (ids[..., :1] + [0, 1, 5, 7]) % 12)  # as a gate's, they differ
        self.save(x, ids, weights)
        x = to_bf16(x)
        parts = [layer(x, np.where(ids // 3 == r, ids, -1), weights, 12, "bf16") for r in range(4)]
        expected = {
            "per-choice": layer(x, ids, weights, 12, "bf16"),
            "per-rank": to_bf16(sum(parts)),
        }
        self.assertFalse(np.array_equal(*expected.values()))
        for layout in ("rank-major", "expert-major"):
            for combine, want in expected.items():
                with self.subTest(layout=layout, combine=combine):
                    flags = ["--layout", layout, "--combine", combine, "--dtype", "bf16"]
                    got, _ = self.run_files("--experts", 12, *flags, gpus=4)
                    np.testing.assert_array_equal(got, want)
                    self.sample(
                        *flags, "--fp8", "--ranks", 3, "--hidden", 130, "--experts", 2, gpus=3
                    )

    def test_a_repeated_id_counts_twice_and_an_invalid_one_is_reported(self) -> None:
        x = np.ones((1, 1, 1), np.float32)
        self.save(x, np.array([[[3, 3, -1, 8]]]), np.array([[[0.5, 0.25, np.nan, 1]]]))
        got, report = self.run_files("--experts", 8)
        self.assertEqual((got.tolist(), report["invalid_ids"]), ([[[3.0]]], 1))

    def test_a_wide_id_does_not_wrap_to_an_expert_or_to_minus_one(self) -> None:
        x = np.ones((2, 1, 3), np.float32)
        for dtype, bad in (("i8", [2**32, 2**32 - 1, -(2**32) + 1]), ("u4", [2**32 - 1, 2**31, 4])):
            self.save(x, np.tile(np.array([*bad, 1], dtype), (2, 1, 1)), np.ones((2, 1, 4)))
            got, report = self.run_files("--experts", 4)
            np.testing.assert_array_equal(got, 2 * x)
            self.assertEqual(report["invalid_ids"], 6)

    def test_ids_may_have_any_integer_type_byte_order_and_layout(self) -> None:
        x = np.ones((2, 1, 3), np.float32)
        for dtype in ("i1", "u1", "<i2", ">i2", "<u2", ">u2", ">i4", "u4", "i8", "u8"):
            with self.subTest(dtype):
                limits = np.iinfo(dtype)
                # -1 is unused. The same bits without a sign are an expert in 8 bits, else invalid.
                ones = np.array(-1).astype(dtype)
                ids = np.array([[[1, 100, ones]], [[limits.min, 2, limits.max]]], dtype, order="F")
                weights = np.ones(ids.shape, np.float32)
                self.save(x, ids, weights)
                got, report = self.run_files("--experts", 256, gpus=2)
                wide = ids.astype(np.float64)
                np.testing.assert_array_equal(got, layer(x, wide, weights, 256, "f32"))
                self.assertEqual(report["invalid_ids"], np.sum((wide < -1) | (wide >= 256)))

    def test_the_output_has_the_type_of_the_tokens(self) -> None:
        x, ids, weights = routing(3, 3, 13, 2, 7)
        for stored, dtype in (("f4", None), ("f2", None), ("f4", "f16"), ("f8", "f32")):
            with self.subTest(stored=stored, dtype=dtype):
                self.save(x.astype(stored), ids, weights)
                got, report = self.run_files("--experts", 7, *(["--dtype", dtype] if dtype else []))
                carried = "f16" if "f2" in stored or dtype == "f16" else "f32"
                seen = x.astype("f2" if carried == "f16" else "f4")
                self.assertEqual((got.dtype, report["dtype"]), (np.dtype(stored), carried))
                np.testing.assert_array_equal(got, layer(seen, ids, weights, 7, carried))

    def test_fp8_has_a_scale_for_each_128_values(self) -> None:
        x, ids, weights = routing(2, 2, 2 * GROUP + 37, 3, 5)
        x *= np.repeat(np.float32([1, 1e-3, 50]), GROUP)[: x.shape[-1]]
        self.save(x, ids, weights)
        x[np.isnan(x)] = 1
        for dtype, seen in (("f32", x), ("f16", x.astype("f2")), ("bf16", to_bf16(x))):
            with self.subTest(dtype):
                got, _ = self.run_files("--experts", 5, "--fp8", "--dtype", dtype)
                want = layer(through_e4m3(seen), ids, weights, 5, dtype)
                np.testing.assert_array_equal(got, want)

    def test_a_nan_or_infinity_in_fp8_spoils_only_itself(self) -> None:
        x = np.ones((2, 1, GROUP), np.float32)
        x[0, 0, :4], x[0, 0, 9] = np.uint32(0xFFFFFFFF).view(np.float32), np.inf
        self.save(x, np.ones((2, 1, 1), np.int32), np.ones((2, 1, 1)))
        got, _ = self.run_files("--fp8")
        np.testing.assert_allclose(got, np.where(np.isfinite(x), 2, np.nan), rtol=1e-6)

    def test_without_the_flag_the_largest_id_gives_the_experts(self) -> None:
        self.save(
            np.ones((4, 1, 2), "f4"), np.array([[[1]], [[-1]], [[-7]], [[2]]]), np.ones((4, 1, 1))
        )
        got, report = self.run_files()
        self.assertEqual(got[:, 0, 0].tolist(), [2, 0, 0, 3])
        self.assertEqual((report["experts"], report["invalid_ids"]), (3, 1))

    def test_no_tokens_give_an_empty_output(self) -> None:
        self.save(*routing(2, 0, 16, 2, 4))
        self.assertEqual(self.run_files("--experts", 4)[0].shape, (2, 0, 16))

    def test_a_token_crosses_once_to_each_rank_that_needs_it_and_to_no_other(self) -> None:
        self.needs_simulator("counts bytes")
        hidden, header = 256, 3 * (16 + 8 * 4)  # a count and four entries for each of three peers
        for choices, peers in (([0, 1, 0, -1], 0), ([2, 3, 2, 3], 1), ([7, 2, 6, 0], 2)):
            with self.subTest(choices):
                ids = np.full((4, 1, 4), -1)
                ids[0, 0] = choices
                self.save(np.ones((4, 1, hidden), "f4"), ids, np.ones(ids.shape))
                self.run_files("--experts", 8, gpus=4, sim=["--report", "report.json"])
                launches = json.loads((self.directory / "report.json").read_text())
                sent = [each["bytes_sent"] for each in launches if "send_" in each["kernel"]]
                self.assertEqual(sorted(sent), [header] * 3 + [header + peers * 4 * hidden])
                back = sum(each["bytes_sent"] for each in launches if "expert_" in each["kernel"])
                self.assertEqual(back, sum(id_ >= 2 for id_ in choices) * 4 * hidden)


class OwnData(MoeTest):
    def test_it_gates_and_checks_itself_while_token_counts_change(self) -> None:
        result = self.sample("--hidden", 200, "--experts", 20, "--json", "--out", self.output)
        report = json.loads(result.stdout)
        self.assertIn("bit for bit in 3 steps", result.stderr)
        self.assertEqual(sum(report["rows_per_expert"]), 8 * 4 * 8)
        self.assertEqual(np.load(self.output).shape, (8, 4, 200))

    def test_it_runs_in_loopback_in_fp8_with_fewer_experts_than_ranks(self) -> None:
        result = self.sample("--ranks", 5, "--hidden", 300, "--experts", 3, "--fp8", gpus=1)
        self.assertIn("top-3 of 3; rows: 60 in all", result.stdout)
        if SIMULATOR:
            self.assertIn("loopback", result.stdout)

    def test_a_rank_that_dies_fails_the_run_and_leaves_no_output(self) -> None:
        self.needs_simulator("kills a GPU")
        flags = ["--ranks", 2, "--hidden", 64, "--experts", 2, "--out", self.output]
        self.assert_fails(1, "rank 1", *flags, on=launcher(2, "--die", 1, "--at", 9))


class AcrossNodes(MoeTest):
    def setUp(self) -> None:
        super().setUp()
        self.needs_simulator("gives one process several nodes")

    def test_a_row_for_each_choice_gives_the_bits_of_one_node(self) -> None:
        x, ids, weights = routing(8, 3, 70, 4, 20)
        self.save(x, ids, weights)
        alone, _ = self.run_files("--experts", 20)
        for nodes, layout in [(2, "rank-major"), (8, "expert-major")]:
            flags = ["--experts", 20, "--nodes", nodes, "--layout", layout]
            got, _ = self.run_files(*flags, sim=["--nodes", nodes])
            self.assertEqual(got.tobytes(), alone.tobytes())

    def test_its_graph_replays_with_a_row_for_each_rank_in_fp8(self) -> None:
        flags = ["--ranks", 6, "--nodes", 3, "--hidden", 200, "--experts", 20, "--fp8"]
        result = self.sample(*flags, "--combine", "per-rank", gpus=6, sim=["--nodes", 3])
        self.assertIn("3 of 2 ranks, joined by GIN", result.stdout)
        self.assertIn("bit for bit in 3 steps", result.stdout)

    def test_a_machine_that_does_not_suit_and_a_dead_node_are_named(self) -> None:
        flags = ["--ranks", 4, "--nodes", 2, "--hidden", 8, "--experts", 4, "--out", self.output]
        self.assert_fails(2, "does not divide the 8 ranks", "--nodes", 3)
        for cause, machine in [
            ("this machine has 4 on each", []),
            ("no GPU-initiated networking", ["--nodes", 2, "--no-gin"]),
            ("nothing came from node 1", ["--nodes", 2, "--die-node", 1, "--at", 0]),
        ]:
            self.assert_fails(1, cause, *flags, on=launcher(4, *machine))


class Refusals(MoeTest):
    """No GPU is needed to refuse."""

    def assert_refused(self, cause: str, *flags: object) -> None:
        super().assert_refused(cause, "--out", self.output, *flags)

    def test_bad_flags(self) -> None:
        self.assert_refused("--bogus", "--bogus")
        self.assert_refused("--dtype", "--dtype", "e4m3")
        self.assert_refused("only 4 experts", "--experts", 4, "--top-k", 5)
        self.assert_refused("--ranks is for the sample's own data", "--in", ".", "--ranks", 2)
        self.assert_refused("--in needs a value", "--in", "")
        self.assert_refused("missing/y.npy", "--out", "missing/y.npy")
        limits = {"--experts": 16384, "--ranks": 128, "--top-k": 32, "--hidden": 2**28}
        for flag, most in limits.items():
            for value in (0, most + 1, "x"):
                self.assert_refused(flag, flag, value)

    def test_bad_files(self) -> None:
        x, ids, weights = routing(2, 3, 4, 2, 4)
        wide = np.zeros((2, 3, 33), np.int32)
        many = np.zeros((1, 65537, 1), np.int32)
        for cause, arrays in {
            "tokens.npy has 2 axes": (x[0], ids, weights),
            "weights.npy has 2 axes": (x, ids, weights[0]),
            "but ids.npy has 1 of 3": (x, ids[:1], weights[:1]),
            "but ids.npy has 2 of 2": (x, ids[:, :2], weights[:, :2]),
            "but weights.npy (2, 3, 1)": (x, ids, weights[..., :1]),
            "0 ranks": (x[:0], ids[:0], weights[:0]),
            "hidden size of 0": (x[..., :0], ids, weights),
            "0 ids for each token": (x, ids[..., :0], weights[..., :0]),
            "33 ids for each token": (x, wide, wide),
            "65537 tokens": (many.astype("f4"), many, many),
            "tokens.npy holds integers": (ids, ids, weights),
            "add --dtype": (x.astype("f8"), ids, weights),
            "ids.npy holds floats": (x, weights, weights),
            "give --experts": (x, ids + 20000, weights),
        }.items():
            self.save(*arrays)
            self.assert_refused(cause, "--in", self.directory)

    def test_a_missing_or_damaged_file(self) -> None:
        for name in ("tokens.npy", "ids.npy", "weights.npy"):
            self.save(*routing(2, 3, 4, 2, 4))
            path = self.directory / name
            path.write_bytes(path.read_bytes()[:-1])
            self.assert_refused(name, "--in", self.directory)
            path.unlink()
            self.assert_refused(name, "--in", self.directory)

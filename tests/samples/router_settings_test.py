"""The router's weights, mean, limit and element types, and what it prints."""

import json

import numpy as np
from cases import reference
from support import POLICIES, WIRES, SampleTest, gradients

WEIGHTS = [0.1, -2.5, 0.0, 1 / 3, 7.0]


class Arithmetic(SampleTest):
    def test_weights_and_mean_match_the_reference_in_every_type(self) -> None:
        for dtype, bf16 in [(np.float32, False), (np.float16, False), (np.float32, True)]:
            x = gradients(5, 43, dtype)
            for policy in POLICIES:
                for weights, mean in [(WEIGHTS, False), (None, True), (WEIGHTS, True)]:
                    with self.subTest(dtype=dtype, bf16=bf16, policy=policy, w=weights, mean=mean):
                        self.assert_matches(x, policy, weights=weights, mean=mean, bf16=bf16)

    def test_bf16_matches_the_reference_on_the_ll_wire(self) -> None:
        for policy in POLICIES:
            with self.subTest(policy=policy):
                self.assert_matches(gradients(5, 43), policy, "--wire", "ll", bf16=True)

    def test_weights_that_cancel_give_a_mean_of_zero(self) -> None:
        self.assert_matches(gradients(2, 9, bad=False), weights=[1.0, -1.0], mean=True)
        self.assertFalse(np.load(self.output).any())

    def test_a_weight_is_read_as_a_double_and_then_rounded(self) -> None:
        np.save(self.input, np.ones((1, 1), np.float32))
        just_above_a_tie = "1.00000005960464477539062500000000001"
        expected = reference.route(np.load(self.input), "value", [float(just_above_a_tie)])
        self.assert_routes(self.input, expected, "--weights", just_above_a_tie)

    def test_a_dropped_rank_may_have_any_weight(self) -> None:
        weights = [1.0, float("inf"), float("nan")]
        telemetry = self.assert_matches(gradients(3, 9), "rank", weights=weights, mean=True)
        self.assertEqual(telemetry["overflowed"], 0)

    def test_a_weight_that_is_not_finite_overflows_what_it_touches(self) -> None:
        for weight in (float("nan"), float("inf")):
            for mean in (False, True):
                with self.subTest(weight=weight, mean=mean):
                    x = gradients(3, 9)
                    telemetry = self.assert_matches(x, weights=[1.0, 1.0, weight], mean=mean)
                    self.assertEqual(telemetry["overflowed"], 8)

    def test_limits_from_zero_to_infinity_match_the_reference(self) -> None:
        x = gradients(4, 21)
        x[0, :3] = 0.0, -0.0, 1.5
        for limit in (0.0, 0.1, 1.5, float("inf")):
            for policy in POLICIES:
                with self.subTest(limit=limit, policy=policy):
                    self.assert_matches(x, policy, limit=limit)

    def test_the_default_limit_is_a_tenth_of_the_largest_value(self) -> None:
        edge = np.finfo(np.float32).max * np.float32(0.1)
        for pair, dtype, bf16 in [
            ((edge, np.nextafter(edge, np.float32(np.inf))), np.float32, False),
            ((6548, 6552), np.float16, False),
            ((float.fromhex("0x1.98p124"), float.fromhex("0x1.9ap124")), np.float32, True),
        ]:
            with self.subTest(dtype=dtype, bf16=bf16):
                telemetry = self.assert_matches(np.array(pair, dtype).reshape(2, 1), bf16=bf16)
                self.assertEqual(telemetry["bad_per_rank"], [0, 1])

    def test_a_sum_that_overflows_becomes_zero_and_is_counted(self) -> None:
        x = np.full((12, 5), 6000, np.float16)
        x[:, 0] = 1
        telemetry = self.assert_matches(x)
        self.assertEqual((telemetry["overflowed"], telemetry["integrity"]), (4, 0))

    def test_every_f16_pattern_crosses_both_wires(self) -> None:
        x = np.arange(1 << 16, dtype=np.uint16).view(np.float16).reshape(2, -1)
        x[1] = np.roll(x[1], 1001)
        np.save(self.input, x)
        expected = reference.route(x, "value", limit=np.inf)
        for wire in WIRES:
            with self.subTest(wire=wire):
                self.assert_routes(self.input, expected, "--limit", "inf", "--wire", wire)

    def test_subnormals_and_negative_zero_are_kept(self) -> None:
        x = np.array([[1e-45, -0.0, 1e-39, -1e-45], [1e-45, -0.0, 3e-39, 0.0]], np.float32)
        self.assert_matches(x, weights=[0.25, 1.0], mean=True)


class Conversion(SampleTest):
    def assert_converts(self, x: np.ndarray, name: str) -> None:
        np.save(self.input, x)
        with np.errstate(over="ignore"):
            working = x.astype(np.float16 if name == "f16" else np.float32)
        out, telemetry = reference.route(working, "value", bf16=name == "bf16")
        self.assert_routes(self.input, (out.astype(x.dtype), telemetry), "--dtype", name)

    def test_dtype_converts_every_file_type_in_and_back(self) -> None:
        for dtype in (np.float16, np.float32, np.float64):
            for name in ("f32", "f16", "bf16"):
                with self.subTest(file=dtype, dtype=name):
                    self.assert_converts(gradients(3, 29, dtype), name)

    def test_float64_rounds_as_numpy_rounds_it(self) -> None:
        above_ties = [1 + 2.0**-11 + 2.0**-40, 1 + 2.0**-8 + 2.0**-40, 2.0**-25 + 2.0**-70]
        for name in ("f32", "f16", "bf16"):
            with self.subTest(dtype=name):
                self.assert_converts(np.array([[*above_ties, 1e300, -1e-300]]), name)

    def test_a_result_too_large_for_the_file_becomes_zero_and_is_counted(self) -> None:
        np.save(self.input, np.array([[60000, 1], [60000, 2]], np.float16))
        telemetry = {
            "bad_per_rank": [0, 0],
            "dropped": 0,
            "drop_rate": 0.0,
            "overflowed": 1,
            "integrity": 0,
        }
        self.assert_routes(self.input, (np.array([0, 3], np.float16), telemetry), "--dtype", "f32")


class CommandLine(SampleTest):
    def test_with_no_flags_it_checks_its_own_data_and_reports(self) -> None:
        report = self.sample().stdout
        self.assertIn("8 ranks of 4099 f32 elements", report)
        self.assertRegex(report, "NCCL with a GPU per rank|loopback on one GPU")
        self.assertIn("match the host's reference", report)
        self.assertIn("1 on rank 4, 1 on rank 7", report)

    def test_its_own_data_matches_the_host_reference_in_every_setting(self) -> None:
        for name in ("f32", "f16", "bf16"):
            for policy in POLICIES:
                with self.subTest(dtype=name, policy=policy):
                    flags = ["--dtype", name, "--policy", policy, "--weights", "0.3,-2,5", "--mean"]
                    result = self.sample("--ranks", 3, "--count", 19, *flags, "--out", self.output)
                    self.assertIn("match the host's reference", result.stdout)
                    out = np.load(self.output)
                    self.assertEqual(out.shape, (3, 19))
                    self.assertEqual(out.dtype, np.float16 if name == "f16" else np.float32)
                    self.assertEqual(out.any(), policy != "all")

    def test_json_is_spelled_as_the_reference_spells_it(self) -> None:
        for bad in (False, True):
            with self.subTest(bad=bad):
                x = gradients(3, 7, bad=bad)
                np.save(self.input, x)
                result = self.sample("--in", self.input, "--json")
                memory = {"symmetric_bytes": json.loads(result.stdout)["symmetric_bytes"]}
                report = reference.route(x, "value")[1] | memory
                self.assertEqual(result.stdout, json.dumps(report) + "\n")

    def test_values_may_follow_an_equals_sign(self) -> None:
        x = gradients(2, 5, bad=False)
        np.save(self.input, x)
        expected = reference.route(x, "element", [-1.0, 2.0], limit=3.0)
        flags = ["--policy=element", "--weights=-1,2", "--limit=3", "--ranks=2", "--count=5"]
        self.assert_routes(self.input, expected, *flags)

    def test_help_lists_every_flag(self) -> None:
        usage = self.sample("--help").stdout
        flags = "in out policy weights mean limit dtype json ranks count wire multicast lanes help"
        for flag in flags.split():
            self.assertIn(f"  --{flag} ", usage)

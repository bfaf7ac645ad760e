"""A call with no status traps on what it does not take, before it touches memory."""

from simulator import STOPPED, CasesTest, run_cases

F32, F16, BF16, F64, I32, U32, I64, U64, BYTES, NO_TYPE = range(10)

# The Callee of kernels/contract.h.
ADD_RESIDUAL, QUANTIZE_ROW = 0, 7
OF_SHORT_FLOATS = range(1, 8)
OF_A_WIDTH = (8, 9)
OF_AN_OPERATION = (10, 11)
OF_A_FORMAT = (22, 23)
OF_ANY_TYPE = (ADD_RESIDUAL, *range(12, 18))


def make(calls, **variables):
    numbers = " ".join(str(number) for call in calls for number in call)
    return run_cases("Calls.*", "--gpus", 1, env={"CALLS": numbers, **variables})


class Traps(CasesTest):
    def assert_each_traps(self, calls):
        """The pointers are null, so an access before the trap would be a bad one."""
        for call in calls:
            with self.subTest(call):
                done = make([call])
                self.assertEqual(done.returncode, STOPPED, done.stdout)
                self.assertIn("a kernel trapped", done.stderr)

    def test_the_norm_and_fp8_trap_on_other_types(self):
        types = (F64, I32, BYTES, NO_TYPE)
        self.assert_each_traps((callee, type_, 0) for callee in OF_SHORT_FLOATS for type_ in types)

    def test_a_value_outside_its_enum_traps(self):
        self.assert_each_traps((callee, type_, 0) for callee in OF_ANY_TYPE for type_ in (9, -1))
        self.assert_each_traps((callee, F32, op) for callee in OF_AN_OPERATION for op in (5, -1))
        self.assert_each_traps([(QUANTIZE_ROW, F32, 3), (QUANTIZE_ROW, F32, -1)])

    def test_the_formats_trap_on_another_type_or_format(self):
        mistakes = ((F64, 0), (BYTES, 3), (F32, 4), (BF16, -1))
        self.assert_each_traps((callee, *mistake) for callee in OF_A_FORMAT for mistake in mistakes)

    def test_a_width_that_makes_no_teams_traps(self):
        widths = (0, -1, 3, 24, 64)
        self.assert_each_traps((callee, F32, width) for callee in OF_A_WIDTH for width in widths)

    def test_nothing_valid_traps(self):
        calls = [(callee, type_, 0) for callee in OF_SHORT_FLOATS for type_ in (F32, F16, BF16)]
        calls += [(callee, type_, 0) for callee in OF_ANY_TYPE for type_ in range(NO_TYPE)]
        calls += [(callee, F32, op) for callee in OF_AN_OPERATION for op in range(5)]
        calls += [(callee, F32, 1) for callee in OF_A_WIDTH]
        calls += [(QUANTIZE_ROW, F32, scaling) for scaling in range(3)]
        self.assert_passes(make(calls, MEMORY="1"))

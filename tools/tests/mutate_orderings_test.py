"""What tools/mutate_orderings.py finds in a mock kit, and how it judges with mock tests."""

import shutil
import sys

from mutate_orderings import find_mutants
from support import ScriptTest

WRAPPERS = """/* Not a site: fence.sc.sys; */
SL_DEVICE void sl_ptx_order(void) { asm("fence.proxy.alias; fence.sc.gpu;"); }
SL_DEVICE void sl_ptx_publish(int *at) {
  asm("st.release.sys.u32 [%0], 1;" : : "l"(at));
}
SL_DEVICE void sl_ptx_count(int *at) { asm("red.relaxed.gpu.add.u32 [%0], 1;" : : "l"(at)); }
"""

CALLS = """SL_DEVICE void sl_step(int *at) {
  sl_ptx_order(); /* and not sl_ptx_order() again */
  sl_ptx_count(at);
  sl_ptx_publish(at);
}
"""

# The simulator sees only that the call of sl_ptx_order is narrowed, and the pins see any change.
RUNNER = """import os, sys
ptx = open(os.environ["DRIVERS"] + "/one.sm_90.ptx").read()
failed = "weakened" in ptx if "codegen" in sys.argv[1] else "fence.sc.cta" in ptx
if outcome := os.environ.get("OUTCOME") or ("failures" if failed else ""):
    sys.exit(f"{os.environ.get('CAUSE')}\\nFAILED ({outcome}=1)")
"""


class MockKit(ScriptTest):
    def setUp(self):
        super().setUp()
        self.write("include/sluice/ptx/memory.h", WRAPPERS)
        self.write("include/sluice/step.h", CALLS)
        self.mutants = {str(m): m for m in find_mutants(self.scratch / "include/sluice")}


class Sites(MockKit):
    def test_are_each_instruction_and_each_call_of_one_that_orders(self):
        self.assertEqual(
            list(self.mutants),
            [
                "ptx/memory.h:2: fence.proxy.alias removed",
                "ptx/memory.h:2: fence.sc.gpu removed",
                "ptx/memory.h:2: fence.sc.gpu narrowed",
                "ptx/memory.h:4: st.release.sys.u32 relaxed",
                "ptx/memory.h:4: st.release.sys.u32 narrowed",
                "ptx/memory.h:6: red.relaxed.gpu.add.u32 narrowed",
                "step.h:2: sl_ptx_order narrowed",
                "step.h:2: sl_ptx_order removed",
                "step.h:4: sl_ptx_publish narrowed",
                "step.h:4: sl_ptx_publish relaxed",
            ],
        )

    def test_a_mutant_of_a_call_leaves_the_wrapper_to_its_other_callers(self):
        texts = self.mutants["step.h:4: sl_ptx_publish relaxed"].texts
        self.assertIn("  weakened(at);", texts["step.h"])
        self.assertRegex(texts["ptx/memory.h"], r'sl_ptx_publish.*\n  asm\("st.release.sys')
        self.assertRegex(texts["ptx/memory.h"], r'#line 3\n.*weakened.*\n  asm\("st.relaxed.sys')


class Verdicts(MockKit):
    def setUp(self):
        super().setUp()
        self.write("tools/run_unittest.py", RUNNER)
        self.script = shutil.copy("tools/mutate_orderings.py", self.scratch / "tools")
        self.mock("bazelw", "[[ $1 == build ]] || echo base")
        self.mock("tests/ordering/compile.sh", 'cat "$2"/sluice/{ptx/memory.h,step.h} >"$4"')
        self.write(
            "bazel-bin/tests/ordering/ptx/one.sm_90.ptx",
            '.file 3 "/kit/include/sluice/ptx/../step.h"\n.loc 1 2 3, inlined_at 3 2 3\n',
        )

    def mutate(self, text, **options):
        return self.call(sys.executable, self.script, text, **options)

    def test_tell_the_simulator_from_the_pins_and_leave_the_kit_alone(self):
        out, _ = self.mutate("step.h:2")
        self.assertIn("simulator  step.h:2: sl_ptx_order narrowed\n", out)
        self.assertIn("pin only   step.h:2: sl_ptx_order removed\n", out)
        self.assertEqual((self.scratch / "include/sluice/step.h").read_text(), CALLS)

    def test_a_site_that_no_driver_has_fails_the_run(self):
        out, _ = self.mutate("step.h", status=1)
        self.assertIn("SURVIVED   step.h:4: sl_ptx_publish relaxed, which no driver has", out)

    def test_a_test_that_always_fails_or_breaks_down_kills_nothing(self):
        self.assertIn("on the kit as it is", self.mutate("step.h", status=1, OUTCOME="failures")[1])
        self.assertIn("broke down", self.mutate("step.h", status=1, OUTCOME="errors")[1])

    def test_an_instruction_that_the_simulator_refuses_is_left_to_the_pins(self):
        out, _ = self.mutate("step.h:2", CAUSE="sim: unsupported modifier .cta")
        self.assertIn("pin only   step.h:2: sl_ptx_order narrowed\n", out)

    def test_text_that_matches_no_mutant_is_refused(self):
        self.assertIn("no mutant has the text 'other.h'", self.mutate("other.h", status=2)[1])

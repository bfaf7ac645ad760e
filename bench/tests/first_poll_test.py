"""The rule for the first-poll path, on listings whose answers can be read off them."""

import unittest

from first_poll import Work, first_poll_route

from tests.codegen.listing import parse_sass

WORDS = {
    "send": "STG.E.128.STRONG.SYS desc[UR4][R2.64], R4",
    "poll": "LD.E.128.STRONG.SYS R4, desc[UR4][R2.64]",
    "status": "LDG.E.STRONG.SYS R4, desc[UR4][R2.64]",
    "record": "STG.E.STRONG.SYS desc[UR4][R2.64], R4",
    "store": "STG.E.64 desc[UR4][R2.64], R4",
    "add": "FADD R4, R4, R5",
    "mov": "MOV R4, R5",
    "exit": "EXIT",
    "?exit": "@P0 EXIT",
    "?send": "@P0 STG.E.128.STRONG.SYS desc[UR4][R2.64], R4",
    "trap": "BPT.TRAP 0x1",
    "call": "CALL.REL.NOINC `(helper)",
}
JUMPS = {"goto": "BRA ", "?goto": "@!P0 BRA ", "ugoto": "BRA.U UP0, ", "bssy": "BSSY B0, "}
ROUND = Work(sends=1, polls=1, stores=1)


def assemble(program):
    """`3:` is a label, `goto3` jumps to it, and `?` makes a word conditional."""
    lines = []
    for word in program.split():
        if word.endswith(":"):
            lines.append(f".L_x_{word}")
        else:
            text = WORDS.get(word) or f"{JUMPS[word[:-1]]}`(.L_x_{word[-1]})"
            lines.append(f"  /*{len(lines):04x}*/  {text} ;")
    return parse_sass("\n".join(lines))


def length(program, work=ROUND, **options):
    return len(first_poll_route(assemble(program), work, **options).code)


class FirstPoll(unittest.TestCase):
    def test_straight_code_counts_in_full_up_to_its_exit(self):
        route = first_poll_route(assemble("mov mov send mov poll store exit mov"), ROUND)
        self.assertEqual((len(route.code), route.before_send), (7, 2))

    def test_the_retry_after_a_failed_poll_is_left_out(self):
        self.assertEqual(length("send 1: poll ?goto2 mov mov mov goto1 2: store exit"), 5)

    def test_an_early_exit_is_passed_but_counted(self):
        self.assertEqual(length("?exit send ?exit poll ?exit store exit"), 7)

    def test_a_fault_path_is_not_taken_though_it_is_shorter(self):
        self.assertEqual(length("send poll ?goto1 mov mov store exit 1: record exit"), 7)

    def test_a_jump_over_the_sends_or_the_sum_is_not_taken(self):
        self.assertEqual(length("?goto1 mov send 1: poll store exit"), 6)
        program = "send poll ?goto1 add add 1: store exit"
        self.assertEqual(length(program, ROUND._replace(adds=2)), 7)
        self.assertEqual(length(program), 5)

    def test_a_loop_is_gone_round_as_often_as_the_work_needs(self):
        program = "mov 1: send send ?goto1 2: poll add ?goto2 store exit"
        for ranks, expected in [(2, 1 + 3 + 6 + 2), (8, 1 + 12 + 24 + 2)]:
            self.assertEqual(length(program, Work(ranks, ranks, 1, ranks - 1)), expected)

    def test_the_number_of_sends_picks_multicast_or_unicast(self):
        program = "?goto1 mov send send send goto2 1: send 2: poll store exit"
        self.assertEqual(length(program), 5)
        route = first_poll_route(assemble(program), ROUND._replace(sends=3))
        self.assertEqual((len(route.code), route.before_send), (9, 2))

    def test_a_predicated_instruction_counts_and_does_its_work(self):
        self.assertEqual(length("?send ?send poll store exit", ROUND._replace(sends=2)), 5)

    def test_a_store_after_the_poll_resets_and_is_no_send(self):
        program = "send poll ?goto1 send 1: store exit"
        self.assertEqual(length(program, ROUND._replace(stores=2)), 6)
        with self.assertRaisesRegex(ValueError, "no path"):
            length(program, ROUND._replace(sends=2))

    def test_only_accesses_of_the_protocols_width_are_flagged(self):
        program = "record status ?goto1 send poll 1: store exit"
        self.assertEqual(length(program), 7)
        self.assertEqual(length(program, bits=32), 5)

    def test_a_branch_on_an_operand_may_fall_through_and_a_plain_one_may_not(self):
        self.assertEqual(length("ugoto1 send 1: poll store exit"), 5)
        with self.assertRaisesRegex(ValueError, "no path"):
            length("goto1 send 1: poll store exit")

    def test_a_convergence_barrier_is_no_jump(self):
        self.assertEqual(length("send poll bssy1 mov mov 1: store exit"), 7)

    def test_a_call_or_a_trap_is_gone_round(self):
        for word in ["call", "trap"]:
            self.assertEqual(length(f"send poll ?goto1 {word} 2: store exit 1: mov mov goto2"), 8)

    def test_of_equal_paths_the_one_that_sends_sooner_counts(self):
        program = "?goto1 mov send goto2 1: send mov mov 2: poll store exit"
        self.assertEqual(first_poll_route(assemble(program), ROUND).before_send, 1)

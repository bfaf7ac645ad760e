"""Counts the two stretches of a tiled kernel that no wait hides, on 8 ranks with multicast.

One runs from the entry to the first send. The other runs from the first poll to the store of the
output, through every poll, addition and send of a thread that sums.
"""

from dataclasses import dataclass

from first_poll import marked_route

from tests.codegen.listing import Instruction

WORD_SEND, PACK_SEND = r"STG\.E\.STRONG\.SYS", r"STG\.E\.128\.STRONG\.SYS"
WORD_POLL, PACK_POLL = r"LDG\.E\.STRONG\.SYS", r"LDG\.E\.128\.STRONG\.SYS"
POLLS = [WORD_POLL] * 8
HEADER = [WORD_POLL, r"BAR\.RED"]  # its poll, and the barrier that passes the outcome on
ADDS = ["FADD|FFMA"] * 14  # a word has two values

# Each form's marks, up to the arrival of the thread's result: its input, its send, and the rest.
ONE_SHOT = [r"LDG\.E(\.CONSTANT)? ", WORD_SEND, *POLLS, *HEADER, *ADDS]
TWO_SHOT = [
    r"LDG\.E\.128 ",
    PACK_SEND,
    *POLLS,
    *ADDS,
    *[WORD_SEND] * 9,
    PACK_POLL,
]  # 8 of the 9 reset
WORD_STORE, PACK_STORE = r"STG\.E ", r"STG\.E\.128 "
NORM = [WORD_SEND, PACK_POLL, r"MUFU\.RSQ", PACK_STORE, PACK_STORE]
SEND, FIRST_POLL = 1, 2


@dataclass(frozen=True)
class Stretches:
    code: list[Instruction]
    to_send: int
    from_poll: int


def stretches(symbol: str, code: list[Instruction]) -> Stretches:
    """The fused norm's second stretch starts at the poll that finds the last arrival."""
    two_shot = "two_shot" in symbol or "telemetry" in symbol
    marks, poll = (TWO_SHOT if two_shot else ONE_SHOT), FIRST_POLL
    if symbol.startswith("bare"):
        marks = [*ONE_SHOT[:FIRST_POLL], *POLLS, *ADDS, WORD_STORE]
    elif symbol.startswith("norm"):
        poll = len(marks) - 1 if two_shot else FIRST_POLL
        marks = (
            [*marks, *HEADER]
            if two_shot
            else [*marks[:FIRST_POLL], *POLLS, WORD_POLL, *ADDS, "BAR"]
        )
        marks += NORM
    else:
        marks = [*marks, *([*HEADER, PACK_STORE] if two_shot else [WORD_STORE])]
    taken = marked_route(code, marks)
    return Stretches(
        [instruction for instruction, _ in taken],
        to_send=sum(done <= SEND for _, done in taken) - 1,
        from_poll=sum(done > poll for _, done in taken) + 1,
    )

"""Finds the SASS instructions that a thread runs when its first poll succeeds.

That path is taken to be the shortest one through the control flow, from the entry to an exit, that
does all the work of a round. Either side of every conditional branch may be taken, so it is a lower
bound, and a loop is gone round as often as the work needs. A predicated instruction counts, and is
taken to do its work. The path never enters a call or a trap.
"""

import heapq
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from tests.codegen.listing import LOADS, STORES, Instruction

ADDS = {"FADD", "FFMA"}
DEAD_ENDS = {"CALL", "RET", "BPT", "BRX", "BRXU", "JMP", "JMX", "JMXU"}


class Work(NamedTuple):
    """What a round does. A flagged access is one at system scope, of the protocol's width."""

    sends: int = 0  # flagged stores
    polls: int = 0  # flagged loads, after the last send
    stores: int = 0  # flagged or ordinary stores, after the first poll
    adds: int = 0  # of floats, after the first poll


Progress = TypeVar("Progress", Work, int)


@dataclass(frozen=True)
class Route:
    code: list[Instruction]
    before_send: int  # instructions before the first send


def successors(code: list[Instruction]) -> list[list[int]]:
    """Where each instruction may lead. len(code) stands for the exit."""
    places = {label: at for at, instruction in enumerate(code) for label in instruction.labels}
    found = []
    for at, instruction in enumerate(code):
        jumps, falls = [], instruction.predicated
        if instruction.opcode == "EXIT":
            jumps = [len(code)]
        elif instruction.opcode == "BRA":
            target = re.search(r"BRA\S*\s+(.*)`\((\S+)\)", instruction.text)
            if not target:
                raise ValueError(f"cannot read the target of {instruction.text}")
            jumps = [places[target[2]]]
            falls |= bool(target[1])  # the condition may be an operand
        elif instruction.opcode not in DEAD_ENDS:
            falls = True
        found.append(jumps + ([at + 1] if falls and at + 1 < len(code) else []))
    return found


def after(instruction: Instruction, done: Work, work: Work, bits: int) -> Work:
    """The part of the work that is done once the instruction has run."""
    width = next((int(word) for word in instruction.modifiers if word.isdigit()), 32)
    flagged = "SYS" in instruction.modifiers and width == bits
    stores = instruction.opcode in STORES
    if done.sends < work.sends:
        return done._replace(sends=done.sends + (stores and flagged))
    if instruction.opcode in LOADS and flagged:
        return done._replace(polls=min(done.polls + 1, work.polls))
    if done.polls and stores and (flagged or "STRONG" not in instruction.modifiers):
        return done._replace(stores=min(done.stores + 1, work.stores))
    if done.polls and instruction.opcode in ADDS:
        return done._replace(adds=min(done.adds + 1, work.adds))
    return done


def shortest(
    code: list[Instruction],
    start: Progress,
    step: Callable[[Instruction, Progress], Progress],
    has_arrived: Callable[[int, Progress], bool],
) -> list[tuple[Instruction, Progress]] | None:
    """Of the shortest paths that arrive, the one that gets going soonest. It gives each instruction
    with the progress that was made before it."""
    onward = successors(code)
    first = (0, start)
    came_from: dict[tuple[int, Progress], tuple[int, Progress]] = {}
    queue = [(0, 0, first, first)]
    while queue:
        length, idle, state, previous = heapq.heappop(queue)
        if state in came_from:
            continue
        came_from[state] = previous
        if has_arrived(*state):
            taken = []
            while state != first:
                state = came_from[state]
                taken.append((code[state[0]], state[1]))
            return taken[::-1]
        at, done = state
        if at < len(code):
            done = step(code[at], done)
            for to in onward[at]:
                heapq.heappush(queue, (length + 1, idle + (done == start), (to, done), state))
    return None


def first_poll_route(code: list[Instruction], work: Work, bits: int = 128) -> Route:
    """Of the shortest paths that do the work, the one that sends soonest."""
    taken = shortest(
        code,
        Work(),
        lambda instruction, done: after(instruction, done, work, bits),
        lambda at, done: (at, done) == (len(code), work),
    )
    if taken is None:
        raise ValueError(f"no path to an exit does {work}")
    return Route([i for i, _ in taken], sum(done == Work() for _, done in taken) - 1)


def marked_route(code: list[Instruction], marks: list[str]) -> list[tuple[Instruction, int]]:
    """The shortest path from the entry through instructions that match these patterns in turn.

    It ends with the last of them, and gives each instruction with the number of marks before it.
    """
    taken = shortest(
        code,
        0,
        lambda instruction, done: done + bool(re.search(marks[done], instruction.text)),
        lambda _, done: done == len(marks),
    )
    if taken is None:
        raise ValueError(f"no path passes {marks}")
    return taken

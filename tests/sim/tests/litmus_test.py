"""Weak outcomes appear where PTX allows them, and never where it forbids them.

litmus.cu explains the notation. Each test gives the whole set of outcomes that must be seen.
"""

import itertools
import os
import unittest

from simulator import STOPPED, sim

# GPU, kernel, block and thread.
FIRST, SAME_BLOCK, SAME_GPU, NEXT_KERNEL = "0.0.0.0", "0.0.0.1", "0.0.1.0", "0.1.0.0"
OTHER_GPU = "1.0.0.0"

# For each scope, a thread that shares no narrower one with FIRST.
PARTNERS = {"cta": SAME_BLOCK, "gpu": SAME_GPU, "sys": OTHER_GPU}
HOMES = ("0", "1")

FRESH, MAYBE_STALE = {"1"}, {"0", "1"}
ANY_PAIR = {"00", "01", "10", "11"}
HALVES = {"0000", "0011", "1100", "1111"}
ELEMENTS = {"".join(bits) for bits in itertools.product("01", repeat=4)}


def run(threads, *flags):
    words = [f"{where}: {steps}" for where, steps in threads.items()]
    return sim("--gpus", "2", *flags, os.environ["PROGRAM"], *words)


class Litmus(unittest.TestCase):
    def expect(self, outcomes, threads, *flags):
        with self.subTest(threads=threads, flags=flags):
            result = run(threads, *flags)
            self.assertEqual((result.returncode, result.stderr), (0, ""))
            self.assertEqual(set(result.stdout.split()), outcomes)


def message(reader, signal, wait, home="1"):
    return {FIRST: f"st.weak x{home}, {signal}", reader: f"until {wait}, ld.weak x{home}"}


class MessagePassing(Litmus):
    def test_a_relaxed_flag_does_not_bring_the_data(self):
        for reader, home in itertools.product(PARTNERS.values(), HOMES):
            self.expect(
                MAYBE_STALE, message(reader, "st.relaxed.sys y1", "ld.relaxed.sys y1", home)
            )

    def test_an_acquire_without_a_release_does_not_bring_the_data(self):
        for scope, reader in PARTNERS.items():
            self.expect(MAYBE_STALE, message(reader, "st.relaxed.sys y1", f"ld.acquire.{scope} y1"))

    def test_a_release_without_an_acquire_does_not_bring_the_data(self):
        for reader, home in ((SAME_GPU, "0"), (OTHER_GPU, "1")):
            self.expect(
                MAYBE_STALE, message(reader, "st.release.sys y1", "ld.relaxed.sys y1", home)
            )

    def test_too_narrow_a_fence_does_not_bring_the_data(self):
        for (narrow, wide), home in itertools.product((("cta", "gpu"), ("gpu", "sys")), HOMES):
            for before, after in ((narrow, wide), (wide, narrow)):
                signal, wait = f"fence.sc.{before}, st.relaxed.sys y1", "ld.relaxed.sys y1"
                threads = message(PARTNERS[wide], signal, f"{wait}, fence.sc.{after}", home)
                self.expect(MAYBE_STALE, threads, "--withdraw", "4")

    def test_too_narrow_a_scope_on_the_flag_is_reported_with_both_accesses(self):
        for narrow, wide in (("cta", "gpu"), ("gpu", "sys")):
            for store, load in ((narrow, wide), (wide, narrow)):
                signal, wait = f"st.release.{store}", f"ld.acquire.{load}"
                result = run(message(PARTNERS[wide], f"{signal} y0", f"{wait} y0"))
                self.assertEqual(result.returncode, STOPPED)
                self.assertRegex(result.stderr, rf"(?s)need \.{wide}.*'{wait}.*after .*'{signal}")

    def test_reading_the_data_back_is_no_release(self):
        for reader in PARTNERS.values():
            threads = message(reader, "ld.relaxed.sys x1, st.relaxed.sys y1", "ld.acquire.sys y1")
            self.expect({"10", "11"}, threads)

    def test_an_acquire_covers_what_another_block_acquired_at_a_wider_scope(self):
        threads = {
            OTHER_GPU: "st.weak x0, st.release.sys y0",
            FIRST: "until ld.acquire.sys y0, st.release.gpu z0",
            SAME_GPU: "until ld.acquire.gpu z0, ld.weak x0",
        }
        self.expect(FRESH, threads)

    def test_release_and_acquire_bring_the_data(self):
        for (scope, reader), home in itertools.product(PARTNERS.items(), HOMES):
            self.expect(
                FRESH, message(reader, f"st.release.{scope} y1", f"ld.acquire.{scope} y1", home)
            )

    def test_fences_around_a_relaxed_flag_bring_the_data(self):
        for scope, home in itertools.product(("gpu", "sys"), HOMES):
            fence = f"fence.acq_rel.{scope}"
            signal, wait = f"{fence}, st.relaxed.sys y1", f"ld.relaxed.sys y1, {fence}"
            self.expect(FRESH, message(PARTNERS[scope], signal, wait, home))

    def test_one_sided_fences_bring_the_data_only_from_their_own_side(self):
        for before, after, outcomes in (
            ("release", "acquire", FRESH),
            ("acquire", "acquire", MAYBE_STALE),
            ("release", "release", MAYBE_STALE),
        ):
            signal = f"fence.{before}.sys, st.relaxed.sys y1"
            wait = f"ld.relaxed.sys y1, fence.{after}.sys"
            self.expect(outcomes, message(OTHER_GPU, signal, wait))

    def test_a_release_covers_the_writes_of_threads_met_at_a_barrier(self):
        for barrier, outcomes in (("syncthreads", FRESH), ("fence.acq_rel.gpu", MAYBE_STALE)):
            threads = {
                SAME_BLOCK: f"st.weak x1, {barrier}",
                FIRST: f"{barrier}, st.release.sys y1",
                OTHER_GPU: "until ld.acquire.sys y1, ld.weak x1",
            }
            self.expect(outcomes, threads)

    def test_an_acquire_covers_the_reads_of_threads_met_at_a_barrier(self):
        threads = {
            OTHER_GPU: "st.weak x0, st.release.sys y0",
            FIRST: "until ld.acquire.sys y0, syncthreads",
            SAME_BLOCK: "syncthreads, ld.weak x0",
        }
        self.expect(FRESH, threads)

    def test_a_release_covers_what_was_acquired_at_a_narrower_scope(self):
        for scope in ("cta", "gpu"):
            threads = {
                FIRST: f"st.weak x1, st.release.{scope} y0",
                PARTNERS[scope]: f"until ld.acquire.{scope} y0, st.release.sys z1",
                OTHER_GPU: "until ld.acquire.sys z1, ld.weak x1",
            }
            self.expect(FRESH, threads)


def buffering(other, between, store="st.relaxed.sys", load="ld.relaxed.sys"):
    return {
        FIRST: f"{store} x1, {between}{load} y0",
        other: f"{store} y0, {between}{load} x1",
    }


class StoreBuffering(Litmus):
    def test_both_loads_can_miss_without_a_fence(self):
        for other in PARTNERS.values():
            self.expect(ANY_PAIR, buffering(other, ""))

    def test_both_loads_can_miss_with_release_and_acquire(self):
        for other in PARTNERS.values():
            self.expect(ANY_PAIR, buffering(other, "", "st.release.sys", "ld.acquire.sys"))

    def test_both_loads_can_miss_with_too_narrow_a_fence(self):
        self.expect(ANY_PAIR, buffering(SAME_GPU, "fence.sc.cta, "))
        self.expect(ANY_PAIR, buffering(OTHER_GPU, "fence.sc.gpu, "))

    def test_one_load_sees_the_other_store_with_fence_sc(self):
        for scope, other in PARTNERS.items():
            self.expect(ANY_PAIR - {"00"}, buffering(other, f"fence.sc.{scope}, "))


class Coherence(Litmus):
    def test_strong_loads_never_go_back(self):
        for reader in PARTNERS.values():
            threads = {FIRST: "st.relaxed.sys x1", reader: "ld.relaxed.sys x1, ld.relaxed.sys x1"}
            self.expect(ANY_PAIR - {"10"}, threads)

    def test_weak_loads_can_go_back(self):
        for reader in (SAME_GPU, OTHER_GPU):
            self.expect(ANY_PAIR, {FIRST: "st.relaxed.sys x1", reader: "ld x1, ld.weak x1"})

    def test_a_thread_reads_its_own_store(self):
        for home in HOMES:
            self.expect(FRESH, {FIRST: f"st.weak x{home}, ld.weak x{home}"})


def vector(write):
    """The relaxed flag orders nothing: it only brings the load close to the store."""
    return {
        FIRST: f"{write}.v4 x1, st.relaxed.sys y1",
        OTHER_GPU: "until ld.relaxed.sys y1, ld.relaxed.sys.v4 x1",
    }


class Tearing(Litmus):
    def test_a_strong_vector_tears_into_halves_only(self):
        self.expect(HALVES, vector("st.relaxed.sys"))

    def test_a_weak_vector_tears_into_elements(self):
        self.expect(ELEMENTS, vector("st.weak"))

    def test_a_scalar_of_128_bits_tears_only_if_weak(self):
        for store, outcomes in (("st.relaxed.sys", {"0000", "1111"}), ("st.weak", HALVES)):
            threads = {FIRST: f"{store}.b128 x1", OTHER_GPU: "ld.relaxed.sys.b128 x1"}
            self.expect(outcomes, threads)


class Orderly(Litmus):
    def test_nothing_is_late_stale_or_torn(self):
        relaxed = message(OTHER_GPU, "st.relaxed.sys y1", "ld.relaxed.sys y1")
        self.expect(FRESH, relaxed, "--orderly")
        self.expect(ANY_PAIR - {"00"}, buffering(OTHER_GPU, ""), "--orderly")
        self.expect({"1111"}, vector("st.weak"), "--orderly")


class Withdrawing(Litmus):
    def test_1_reports_a_load_that_a_later_store_may_overtake(self):
        def handshake(fence):
            return {
                FIRST: f"ld.relaxed.sys x0, {fence}st.relaxed.sys y1, until ld.relaxed.sys z0",
                OTHER_GPU: "until ld.acquire.sys y1, st.relaxed.sys x0, st.release.sys z0",
            }

        self.expect({"0"}, handshake(""))
        self.expect({"0"}, handshake("fence.acq_rel.sys, "), "--withdraw", "1")
        result = run(handshake(""), "--withdraw", "1")
        self.assertEqual(result.returncode, STOPPED)
        self.assertIn("a load was overwritten after a later store", result.stderr)

    def test_2_lets_a_store_outlive_its_kernel(self):
        threads = {FIRST: "st.relaxed.sys x1", NEXT_KERNEL: "ld.relaxed.sys x1"}
        self.expect(FRESH, threads)
        self.expect(MAYBE_STALE, threads, "--withdraw", "2")

    def test_3_tears_a_strong_vector_into_elements(self):
        self.expect(HALVES, vector("st.relaxed.sys"))
        self.expect(ELEMENTS, vector("st.relaxed.sys"), "--withdraw", "3")

    def test_4_hides_a_local_store_from_a_peer_after_a_gpu_fence(self):
        signal = "fence.acq_rel.gpu, st.relaxed.sys y1"
        threads = message(OTHER_GPU, signal, "ld.acquire.sys y1", "0")
        self.expect(FRESH, threads)
        self.expect(MAYBE_STALE, threads, "--withdraw", "4")

    def test_5_lands_the_atomics_of_a_warp_apart(self):
        threads = {
            FIRST: "red.relaxed.sys.global.add.v4 x1",
            SAME_BLOCK: "red.relaxed.sys.global.add.v4 y1",
            OTHER_GPU: "until ld.relaxed.sys x1, ld.relaxed.sys.v4 y1",
        }
        self.expect({"1111"}, threads)
        self.expect(ELEMENTS, threads, "--withdraw", "5")

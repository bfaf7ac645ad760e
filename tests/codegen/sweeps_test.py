"""What agreement may cost the collectives on rounds, in their machine code."""

import sass_test


class Agreement(sass_test.ListingTest):
    def test_leaves_room_for_blocks_of_512_threads(self):
        for label, kernel in self.each("sweeps", r"\w+", 5):
            with self.subTest(label):
                self.assertLessEqual(kernel.registers, 128)
                self.assertEqual(kernel.local_bytes, 0)

    def test_polls_the_headers_while_the_slots_are_in_flight(self):
        """The simulator counts round trips in PTX, and cannot see ptxas wait between loads."""
        for label, kernel in self.each("sweeps", r"\w+", 5):
            with self.subTest(label):
                runs = kernel.polls_in_flight("wire.h", "header.h")
                beside = [run["header.h"] for run in runs if run["wire.h"]]
                self.assertEqual(max(beside), sass_test.BATCH)

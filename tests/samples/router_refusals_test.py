"""Bad flags and files get a message that names the cause, status 2, and no output file.

The router runs here without the simulator: it must refuse before it looks for a GPU.
"""

from typing import Any

import numpy as np
from support import SampleTest, gradients


class RefusalTest(SampleTest):
    def assert_refused(self, cause: str, *flags: object, **options: Any) -> None:
        """Here the cause is a regular expression, for the one line of the message."""
        result = self.assert_fails(2, "error: ", "--out", self.output, *flags, **options)
        self.assertRegex(result.stderr, f"^error: .*{cause}.*\n$")
        self.assertEqual(result.stdout, "")


class Flags(RefusalTest):
    def test_an_unknown_flag_is_named(self) -> None:
        self.assert_refused("unknown flag --polcy", "--polcy", "rank")
        self.assert_refused("unknown flag --pol:", "--pol=rank")
        self.assert_refused("unknown flag --pol:", "--pol")
        self.assert_refused("unknown flag --m:", "--m")
        self.assert_refused("unknown flag -json", "--mean", "-json")
        self.assert_refused("unexpected argument 'x.npy'", "x.npy")
        self.assert_refused("unexpected argument 'x.npy'", "--mean", "x.npy", "--json")

    def test_a_missing_or_spare_value_is_refused(self) -> None:
        self.assert_refused("--in needs a value", "--in")
        self.assert_refused("--in needs a value", "--in", "--json")
        self.assert_refused("--out needs a value", "--out=")
        self.assert_refused("--mean takes no value", "--mean=0")

    def test_an_unknown_choice_lists_the_known_ones(self) -> None:
        self.assert_refused(r"value\|element\|rank\|all, not 'ranks'", "--policy", "ranks")
        self.assert_refused(r"f32\|f16\|bf16, not 'f64'", "--dtype", "f64")
        self.assert_refused(r"sentinel\|ll, not 'l'", "--wire", "l")
        self.assert_refused(r"auto\|off\|on, not 'yes'", "--multicast", "yes")

    def test_a_wrong_number_of_weights_is_refused(self) -> None:
        np.save(self.input, gradients(3, 2))
        self.assert_refused("--weights has 2 for 3 ranks", "--in", self.input, "--weights", "1,2")
        self.assert_refused("--weights has 3 for 2 ranks", "--ranks", 2, "--weights", "1,2,3")
        self.assert_refused("--weights takes at most 128", "--weights", ",".join("1" * 129))

    def test_a_weight_that_is_no_number_is_named(self) -> None:
        for weights, item in [("1,x", "x"), ("1,,2", ""), ("1,2,", ""), ("1;2", "1;2")]:
            self.assert_refused(f"--weights: '{item}' is not a number", "--weights", weights)

    def test_a_limit_below_zero_or_no_number_is_refused(self) -> None:
        self.assert_refused("--limit must be 0 or more", "--limit", "-1")
        self.assert_refused("--limit must be 0 or more", "--limit", "nan")
        self.assert_refused("--limit: '1x' is not a number", "--limit", "1x")
        self.assert_refused("--limit takes one number", "--limit", "1,5")

    def test_sizes_out_of_range_are_refused(self) -> None:
        for ranks in ("0", "129", "-1", "2.5", "4294967298"):
            self.assert_refused(f"--ranks .* 1 to 128, not '{ranks}'", "--ranks", ranks)
        for count in ("-1", "1e3", "9" * 30):
            self.assert_refused("--count takes a whole number", "--count", count)
        self.assert_refused("--lanes takes a whole number from 1", "--lanes", 0)

    def test_sizes_that_contradict_the_file_are_refused(self) -> None:
        np.save(self.input, gradients(3, 2))
        self.assert_refused("--ranks is 4, but .* has 3", "--in", self.input, "--ranks", 4)
        self.assert_refused("--count is 6, but .* has 2", "--in", self.input, "--count", 6)

    def test_multicast_is_refused_for_one_rank(self) -> None:
        self.assert_refused("--multicast on needs 2 ranks", "--ranks", 1, "--multicast", "on")

    def test_an_output_that_cannot_be_written_is_refused_before_the_run(self) -> None:
        self.assert_refused("cannot write no/out.npy: .*No such file", "--out", "no/out.npy")
        self.assert_refused("cannot write .: Is a directory", "--out", ".")
        (self.directory / "loop").symlink_to("loop")
        self.assert_refused("cannot write loop: Too many levels", "--out", "loop")

    def test_a_refusal_keeps_an_existing_output(self) -> None:
        self.output.write_text("old")
        self.assert_refused("--weights", "--weights", "1")
        self.assertEqual(self.output.read_text(), "old")


def npy(header: str, version: bytes = b"\x01\x00") -> bytes:
    """A file with this header and 64 bytes of data."""
    return b"\x93NUMPY" + version + len(header).to_bytes(2, "little") + header.encode() + bytes(64)


def npy_of_shape(shape: object) -> bytes:
    return npy(f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}, }}\n")


class Files(RefusalTest):
    def assert_bytes_refused(self, cause: str, contents: bytes) -> None:
        self.input.write_bytes(contents)
        self.assert_refused(f"in.npy .*{cause}", "--in", self.input)

    def assert_array_refused(self, cause: str, x: np.ndarray) -> None:
        np.save(self.input, x)
        self.assert_refused(f"in.npy .*{cause}", "--in", self.input)

    def test_a_missing_file_is_named(self) -> None:
        self.assert_refused("cannot read absent.npy: No such file", "--in", "absent.npy")

    def test_a_directory_is_refused(self) -> None:
        self.assert_refused("is a directory", "--in", self.directory)

    def test_other_kinds_of_file_are_refused(self) -> None:
        self.assert_bytes_refused("is empty", b"")
        self.assert_bytes_refused("is not a .npy file", b"1.0,2.0\n3.0,4.0\n")

    def test_an_npz_archive_is_refused_with_advice(self) -> None:
        np.savez(self.directory / "in.npz", x=gradients(2, 2))
        self.assert_refused(r"\.npz.*np\.save", "--in", "in.npz")

    def test_a_file_cut_at_any_byte_is_called_truncated(self) -> None:
        np.save(self.input, gradients(2, 2))
        whole = self.input.read_bytes()
        for length in range(1, len(whole)):
            with self.subTest(length=length):
                self.assert_bytes_refused("is truncated", whole[:length])

    def test_a_shape_that_exceeds_the_file_is_refused(self) -> None:
        self.assert_bytes_refused("shape needs 68 bytes, .* has 64", npy_of_shape((1, 17)))
        self.assert_bytes_refused(f"shape needs {2**55} bytes", npy_of_shape((8, 2**50)))

    def test_a_shape_that_exceeds_a_pipe_is_refused(self) -> None:
        contents = npy_of_shape((8, 2**50)).decode("latin-1")
        self.assert_refused(
            "is truncated", "--in", "/dev/stdin", input=contents, encoding="latin-1"
        )

    def test_a_shape_whose_size_would_wrap_around_is_refused(self) -> None:
        for shape in [(8, 2**61), (2, 2**61), (1, 2**32, 2**32), (1, 2**64 + 1)]:
            with self.subTest(shape=shape):
                self.assert_bytes_refused("shape that exceeds", npy_of_shape(shape))

    def test_a_header_length_that_exceeds_the_file_is_refused(self) -> None:
        self.assert_bytes_refused("header needs 4294967295", b"\x93NUMPY\x02\x00\xff\xff\xff\xff{")

    def test_a_malformed_header_is_refused(self) -> None:
        for shape in ("(2, -1)", "(2 2)", "(2.0, 2)", "[2, 2]", "(2, 2", "(2, 2), 'more': 1"):
            with self.subTest(shape=shape):
                self.assert_bytes_refused("malformed", npy_of_shape(shape))
        for header in (
            "",
            "{",
            "{}",
            "{'descr",
            "{'descr': '<f4', 'shape': (2, 2)}",
            "{'fortran_order': 0}",
        ):
            with self.subTest(header=header):
                self.assert_bytes_refused("malformed", npy(header))
        self.assert_bytes_refused("more than 64 axes", npy_of_shape((1,) * 65))

    def test_an_unknown_format_version_is_named(self) -> None:
        self.assert_bytes_refused("version 4.0", npy("{}", version=b"\x04\x00"))

    def test_too_many_ranks_or_none_are_refused(self) -> None:
        self.assert_array_refused("129 ranks.* 1 to 128", np.zeros((129, 2), np.float32))
        self.assert_array_refused("0 ranks.* 1 to 128", np.zeros((0, 2), np.float32))
        self.assert_array_refused("no axis", np.zeros((), np.float32))
        self.assert_bytes_refused(f"{2**32 + 2} ranks", npy_of_shape((2**32 + 2, 0)))

    def test_float64_is_refused_with_advice(self) -> None:
        self.assert_array_refused("float64.*--dtype f32", np.zeros((2, 2)))

    def test_other_element_types_are_named(self) -> None:
        for dtype, name in [
            ("i4", "integers"),
            ("u1", "integers"),
            ("?", "booleans"),
            ("c8", "complex numbers"),
            ("f4,f4", "a structured type"),
            ("O", "Python objects"),
            ("U3", "strings"),
            ("V2", "raw bytes"),
        ]:
            with self.subTest(dtype=dtype):
                self.assert_array_refused(f"holds {name}.*save float32", np.zeros((2, 2), dtype))

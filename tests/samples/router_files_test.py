"""The router reads every ordinary NumPy file, and writes its output whole or not at all."""

import os
import resource
import stat
from functools import partial

import numpy as np
from cases import reference
from support import SampleTest, gradients, launcher


class Input(SampleTest):
    def test_every_version_order_and_byte_order_is_read(self) -> None:
        values = gradients(3, 2 * 5 * 4).reshape(3, 2, 5, 4)
        for version in (1, 2, 3):
            for descr in ("<f4", ">f4", "<f2", ">f2"):
                for x in (values.astype(descr), np.asfortranarray(values.astype(descr))):
                    with self.subTest(version=version, descr=descr, fortran=np.isfortran(x)):
                        with self.input.open("wb") as file:
                            np.lib.format.write_array(file, x, version=(version, 0))
                        self.assert_routes(self.input, reference.route(x, "value"))

    def test_big_endian_fortran_float64_is_read_with_dtype(self) -> None:
        x = np.asfortranarray(gradients(3, 10, np.float64).reshape(3, 2, 5).astype(">f8"))
        np.save(self.input, x)
        out, telemetry = reference.route(x.astype(np.float32), "value")
        self.assert_routes(self.input, (out.astype(np.float64), telemetry), "--dtype", "f32")

    def test_the_output_keeps_any_number_of_axes(self) -> None:
        for shape in [(4,), (1,), (2, 1, 3), (2, 3, 0, 2), (2,) + (1,) * 30 + (3,)]:
            with self.subTest(shape=shape):
                self.assert_matches(gradients(shape[0], int(np.prod(shape[1:]))).reshape(shape))

    def test_headers_of_other_writers_are_read(self) -> None:
        x = gradients(2, 3)
        for header in [
            b'{"shape":(2,3),"fortran_order":False,"descr":"<f4"}',
            b"{'descr': '<f4', 'fortran_order': False, 'shape': (2L, 3L), }  \n",
            b"{ 'descr' : '=f4' , 'fortran_order' : False , 'shape' : ( 2 , 3 , ) }\n",
        ]:
            with self.subTest(header=header):
                prefix = b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little")
                self.input.write_bytes(prefix + header + x.tobytes())
                self.assert_routes(self.input, reference.route(x, "value"))

    def test_the_first_of_several_arrays_is_read(self) -> None:
        x = gradients(2, 3)
        with self.input.open("wb") as file:
            np.save(file, x)
            np.save(file, np.arange(9))
        self.assert_routes(self.input, reference.route(x, "value"))

    def test_a_pipe_is_read(self) -> None:
        x = gradients(1, 20001)
        np.save(self.input, x)
        contents = self.input.read_bytes().decode("latin-1")
        self.sample("--in", "/dev/stdin", "--out", self.output, input=contents, encoding="latin-1")
        self.assert_output(self.output, 1, reference.route(x, "value")[0])


class Output(SampleTest):
    def setUp(self) -> None:
        super().setUp()
        x = gradients(2, 5)
        np.save(self.input, x)
        self.expected = reference.route(x, "value")[0]

    def route_to(self, path: object) -> None:
        self.sample("--in", self.input, "--out", path)

    def test_relative_paths_with_spaces_work_and_nothing_else_is_left(self) -> None:
        self.input.rename(self.directory / "my in.npy")
        self.sample("--in", "my in.npy", "--out", "my out")
        self.assert_output(self.directory / "my out", 2, self.expected)
        self.assertEqual(sorted(os.listdir(self.directory)), ["my in.npy", "my out"])

    def test_the_output_may_replace_the_input(self) -> None:
        self.route_to(self.input)
        self.assert_output(self.input, 2, self.expected)

    def test_a_new_file_follows_the_umask(self) -> None:
        self.sample("--in", self.input, "--out", self.output, umask=0o027)
        self.assertEqual(stat.S_IMODE(self.output.stat().st_mode), 0o640)

    def test_a_replaced_file_keeps_its_permissions(self) -> None:
        self.output.write_bytes(bytes(10000))
        self.output.chmod(0o604)
        self.route_to(self.output)
        self.assert_output(self.output, 2, self.expected)
        self.assertEqual(stat.S_IMODE(self.output.stat().st_mode), 0o604)

    def test_a_symbolic_link_is_followed_and_kept(self) -> None:
        link = self.directory / "links" / "latest"
        link.parent.mkdir()
        link.symlink_to("../out.npy")
        for target in ("missing", "present"):
            with self.subTest(target=target):
                self.route_to(link)
                self.assertTrue(link.is_symlink())
                self.assert_output(self.output, 2, self.expected)
                self.output.write_text("old")

    def test_a_named_pipe_is_written_and_not_replaced(self) -> None:
        pipe = self.directory / "pipe"
        os.mkfifo(pipe)
        with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
            self.route_to(pipe)
            self.output.write_bytes(reader.read())
        self.assertTrue(pipe.is_fifo())
        self.assert_output(self.output, 2, self.expected)

    def test_a_write_that_fails_keeps_the_old_file_and_leaves_no_other(self) -> None:
        self.needs_simulator("starts under a limit on the size of files")
        self.route_to(self.output)
        flags = ["--ranks", 2, "--out", self.output]
        limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (1 << 14, 1 << 14))
        cause = f"cannot write {self.output}: File too large"
        self.assert_fails(1, cause, *flags, on=launcher(2), preexec_fn=limit)
        self.assert_output(self.output, 2, self.expected)
        self.assertEqual(sorted(os.listdir(self.directory)), ["in.npy", "out.npy"])

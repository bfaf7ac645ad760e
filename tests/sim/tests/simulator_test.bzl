"""A macro for Python tests that run one program in the simulator."""

load("//tools:cuda.bzl", "python_test")

_SANITIZERS = ["//tests/sim:sanitized/libasan.so", "//tests/sim:sanitized/libubsan.so"]

def simulator_test(name, program, data = [], plain = True, sanitized = False):
    """Runs `<name>.py`, which finds the program in $PROGRAM and the simulator through simulator.py.

    Args:
      name: the test on the ordinary simulator.
      program: a CUDA executable.
      data: other files that the test reads.
      plain: whether to define `<name>`.
      sanitized: whether to define `<name>_sanitized`, on the build with ASan and UBSan.
    """
    builds = [(name, "//tests/sim", [])] if plain else []
    if sanitized:
        builds.append((name + "_sanitized", "//tests/sim:sanitized/sim", _SANITIZERS))
    for test, simulator, preloaded in builds:
        env = {"PROGRAM": "$(rootpath %s)" % program, "SIM": "$(rootpath %s)" % simulator}
        if preloaded:
            env["SANITIZERS"] = " ".join(["$(rootpath %s)" % library for library in preloaded])
        python_test(
            name = test,
            src = name + ".py",
            data = [program, simulator, "simulator.py"] + preloaded + data,
            env = env,
            tags = ["manual"] if preloaded else [],  # in //tests:long
            visibility = ["//tests:__pkg__"],
        )

"""What the package raises, besides TypeError and ValueError for bad arguments."""


class Error(RuntimeError):
    """A fault, such as a rank that is late or disagrees, or a failure of CUDA or NCCL."""


class UnsupportedError(Error):
    """The operations cannot run with this machine, toolkit or NCCL."""

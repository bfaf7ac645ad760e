"""Ranks for the PyTorch tests: CUDA tensors where there are GPUs, or else host tensors."""

import unittest

import torch

import sluice

CUDA = torch.cuda.is_available()
DTYPES = (torch.float32, torch.float16, torch.bfloat16)
POLICIES = ("value", "element", "rank", "all")
NAN, INF = torch.nan, torch.inf


def up_to(ranks):
    return min(ranks, torch.cuda.device_count()) if CUDA else ranks


def device_of(group):
    return torch.device("cuda", group.device) if CUDA else torch.device("cpu")


def on_ranks(ranks, function, **options):
    """Runs function(group, mine). mine(t) is t[rank] on the rank's device, with its strides."""
    if up_to(ranks) < ranks:
        raise unittest.SkipTest(f"needs {ranks} GPUs")

    def run(group):
        def mine(tensor):
            if not CUDA:
                return tensor.detach()[group.rank]
            storage = tensor.untyped_storage().cuda(group.device)
            view = tensor.new_empty(0, device=device_of(group))
            return view.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())[
                group.rank
            ]

        if CUDA:
            torch.cuda.set_device(group.device)
        return function(group, mine)

    return sluice.spawn(ranks, run, **options)


def finish(group):
    if CUDA:
        torch.cuda.synchronize(group.device)
    group.check()


def eighths(*shape, seed=0):
    """Values that every type holds, and whose sums are exact in float32."""
    return torch.randint(-32, 33, shape, generator=torch.Generator().manual_seed(seed)) / 8


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def assert_same(got, expected, message=""):
    torch.testing.assert_close(
        got,
        expected,
        rtol=0,
        atol=0,
        equal_nan=True,
        check_device=False,
        msg=lambda m: f"{message}: {m}",
    )


def routed(x, policy="value", weights=None, mean=False, limit=None):
    """The router in plain PyTorch, for x[ranks, ...]: its float32 output and its counters."""
    values = x.float().reshape(len(x), x[0].numel())
    bad = ~(values.abs() <= (torch.finfo(x.dtype).max / 10 if limit is None else limit))
    out_of = {"value": bad, "element": bad.any(0), "rank": bad.any(1, True), "all": bad.any()}
    keep = ~out_of[policy].expand_as(bad)
    factor = keep * (torch.ones(len(x)) if weights is None else weights)[:, None]
    total = (factor * values.where(keep, 0)).sum(0)
    if mean:
        kept = factor.sum(0)
        total = (total / kept.where(kept != 0, 1)).where(kept != 0, 0)
    finite = total.to(x.dtype).isfinite()
    counters = [x.numel(), int((~keep).sum()), int((~finite).sum()), 0, bad.sum(1).tolist()]
    return total.where(finite, 0).reshape(x.shape[1:]), counters

"""The fused norm, the attention merge and MoE, against plain PyTorch."""

import math
import unittest
from itertools import product

import torch
import torch.nn.functional as F
from torch_ranks import (
    DTYPES,
    INF,
    NAN,
    assert_same,
    device_of,
    eighths,
    finish,
    normal,
    on_ranks,
    up_to,
)

import sluice
import sluice.torch as st

RANKS = up_to(3)


def assert_close(got, expected, **options):
    torch.testing.assert_close(got.cpu(), expected, **options)


class Norm(unittest.TestCase):
    def test_every_type_and_kind_of_weight(self):
        def run(group, mine):
            here = device_of(group)
            for dtype, shape in product(DTYPES, [(2, 37), (0, 8), (2, 1, 300)]):
                x, residual = (
                    normal(RANKS, *shape[::-1]).to(dtype),
                    normal(*shape, seed=1).to(dtype),
                )
                x = x.permute(0, *range(len(shape), 0, -1))
                weight = normal(shape[-1], seed=2).to(torch.float32 if len(shape) == 3 else dtype)
                gemma = len(shape) == 3
                total = sum(x.float().unbind()).to(dtype)
                for adds in (False, True):
                    given = residual.to(here) if adds else None
                    out, new = st.all_reduce_rms_norm(
                        mine(x), given, weight.to(here), group, 1e-3, plus_one=gemma
                    )
                    expected = total + residual if adds else total
                    assert_same(new, expected)
                    norm = F.rms_norm(expected.float(), shape[-1:], weight.float() + gemma, 1e-3)
                    assert_close(out, norm.to(dtype))

        on_ranks(RANKS, run)

    def test_two_shot(self):
        x = normal(up_to(4), 64, 4096)

        def run(group, mine):
            return st.all_reduce_rms_norm(mine(x), None, mine(torch.ones(4, 4096)), group)[0]

        assert_close(on_ranks(len(x), run)[-1], F.rms_norm(x.sum(0), [4096], eps=1e-6))


class Merge(unittest.TestCase):
    def test_it_is_attention_over_all_the_keys(self):
        """Rank 1's shard is empty, and so gives NaN."""
        q, (k, v) = normal(2, 6, 1, 40), normal(2, 2, 6, RANKS, 5, 40, seed=1)
        scores = torch.einsum("thqd,thrkd->rthk", q, k) / 40**0.5
        scores[1:2] = -INF
        lse, partial = scores.logsumexp(-1), torch.einsum("rthk,thrkd->rthd", scores.softmax(-1), v)
        keys, values = (t[:, :, ::2].flatten(2, 3) for t in (k, v))
        expected = F.scaled_dot_product_attention(q, keys, values)[:, :, 0]

        def run(group, mine):
            for dtype, base_e, scatter in product(DTYPES, (True, False), (True, False)):
                unit, close = 1 if base_e else math.log(2), 8 * torch.finfo(dtype).eps
                out, merged = st.merge_attention(
                    mine(partial.to(dtype)),
                    mine(lse / unit),
                    group,
                    return_lse=True,
                    is_lse_base_on_e=base_e,
                    scatter=scatter,
                )
                share = (lambda t: t.chunk(RANKS, 1)[group.rank]) if scatter else (lambda t: t)
                assert_close(out, share(expected).to(dtype), rtol=close, atol=close)
                assert_close(merged, share(lse.logsumexp(0)) / unit)
            empty = st.merge_attention(mine(partial[:, :0]), mine(lse[:, :0]), group)
            self.assertEqual(empty.shape, (0, 6 // RANKS, 40))

        on_ranks(RANKS, run)


class MoE(unittest.TestCase):
    """Expert e multiplies by e + 1. The last rank of several is idle."""

    EXPERTS, TOP_K, MOST = 7, 2, 3

    def layer(self, group, mine, dtype, layout, fp8=None, hidden=24):
        moe = st.MoE(
            group, self.MOST, hidden, self.EXPERTS, self.TOP_K, dtype, layout=layout, fp8=fp8
        )
        factors = torch.arange(moe.local_experts, device=device_of(group)) + moe.first_expert + 1
        for seed, id_type in enumerate((torch.int32, torch.int64)):
            x = (eighths(RANKS, hidden, self.MOST, seed=seed) * 2).round().to(dtype).mT
            x[..., ::128] = 7 if fp8 is None else 14  # so that a scale is a power of two
            ids = (
                normal(RANKS, self.MOST, self.EXPERTS, seed=seed)
                .topk(self.TOP_K)
                .indices.to(id_type)
            )
            weights = 2 ** eighths(RANKS, self.MOST, self.TOP_K, seed=seed).clamp(-1, 0).round()
            ids[0, 0, 1], weights[0, 0, 1] = -1, NAN
            counts = [0 if rank == 2 else self.MOST - seed for rank in range(RANKS)]
            tokens = counts[group.rank]
            got = moe.dispatch(*(mine(t)[:tokens] for t in (x, weights, ids)))

            chosen = torch.cat([ids[rank, :count] for rank, count in enumerate(counts)])
            assert_same(
                got.counts, torch.tensor([(chosen == f - 1).sum() for f in factors.tolist()]).int()
            )
            rows = got.rows.float()
            if fp8 is not None:
                if layout == "expert-major":
                    self.assertEqual(got.scales.stride(1), 1)
                scales = got.scales
                if fp8 == "ue8m0":
                    shifts = 8 * torch.arange(4, device=rows.device)
                    scales = 2.0 ** ((scales[..., None] >> shifts & 255) - 127).flatten(-2)
                rows = rows * scales.repeat_interleave(128, -1)[..., :hidden]
            if layout == "expert-major":
                results = rows * factors[:, None, None]
            else:
                results = rows * (got.topk_weights * (got.topk_ids + 1)).sum(1, True)
            expected = x * (weights * (ids + 1)).where(ids >= 0, 0).sum(2, True)
            assert_same(
                moe.combine(results.to(dtype), tokens),
                expected[group.rank, :tokens].to(dtype),
                (dtype, layout, fp8),
            )

    def test_both_layouts_in_every_type(self):
        cases = list(product(DTYPES, ("expert-major", "rank-major")))
        on_ranks(RANKS, lambda *rank: [self.layer(*rank, *case) for case in cases])

    def test_fp8_with_both_kinds_of_scale(self):
        cases = list(product(("expert-major", "rank-major"), ("float32", "ue8m0")))
        on_ranks(
            RANKS, lambda *rank: [self.layer(*rank, torch.bfloat16, *case, 640) for case in cases]
        )

    def test_ranks_that_make_different_buffers_all_hear_why(self):
        def run(group, _):
            with self.assertRaisesRegex(sluice.Error, "top_k is 1 on rank 0 and 2 on rank 1"):
                st.MoE(group, 2, 8, 4, 1 + group.rank, torch.float32)

        on_ranks(2, run)

    def test_a_rank_that_raises_holds_up_no_other_ranks_buffer(self):
        def run(group, _):
            return 1 / 0 if group.rank else st.MoE(group, 2, 8, 4, 1, torch.float32)

        with self.assertRaises(ZeroDivisionError):
            on_ranks(2, run)

    def test_invalid_ids_are_counted_and_a_fault_is_raised_again(self):
        def run(group, mine):
            moe, x = st.MoE(group, 3, 4, 2, 1, torch.float32), mine(torch.ones(2, 3, 4))
            got = moe.dispatch(x, x[:, :1], x.new_tensor([[1], [2], [-2]]).long())
            finish(group)
            self.assertEqual(moe.invalid_ids(), 2)
            if group.rank == 1:
                return
            with self.assertRaisesRegex(sluice.Error, "nothing came from rank 1"):
                moe.combine(got.rows, 3)
                finish(group)
            with self.assertRaisesRegex(sluice.Error, "nothing came from rank 1"):
                moe.dispatch(x, x[:, :1], x[:, :1].int())

        on_ranks(2, run, timeout_ms=2000)


class Mistakes(unittest.TestCase):
    def refuses(self, cases):
        for call, kind, cause in cases:
            with self.assertRaisesRegex(kind, cause):
                call()

    def test_ranks_whose_norms_differ_hear_of_it(self):
        for odd in ({"plus_one": True}, {"residual": None}):

            def run(group, mine, odd=odd):
                x = mine(torch.ones(2, 8))
                arguments = {"residual": x, "weight": x, "group": group}
                st.all_reduce_rms_norm(x, **arguments | (odd if group.rank else {}))

            with self.assertRaisesRegex(sluice.Error, "disagree.*the norm's settings"):
                on_ranks(2, run)

    def test_a_rank_that_never_makes_its_moe_hangs_no_other(self):
        with self.assertRaisesRegex(sluice.Error, "before it made this MoE"):
            on_ranks(2, lambda group, _: group.rank or st.MoE(group, 2, 8, 2, 1, torch.float32))

    def test_of_the_norm_and_the_merge(self):
        def run(group, mine):
            x = mine(torch.ones(2, 2, 3, 8))
            norm, merge, w, lse = st.all_reduce_rms_norm, st.merge_attention, x[0, 0], x[..., 0]
            self.refuses(
                [
                    (
                        lambda: norm(x, x[0], w, group),
                        ValueError,
                        r"residual has the shape \[3, 8\]",
                    ),
                    (lambda: norm(x, x.half(), w, group), TypeError, "residual is torch.float16"),
                    (lambda: norm(x, x, w[:7], group), ValueError, r"weight has the shape \[7\]"),
                    (lambda: norm(x, x, w.to("meta"), group), ValueError, "weight is on meta"),
                    (lambda: norm(x, x, w, group, -1.0), ValueError, "eps must be"),
                    (lambda: norm(w[0], None, w, group), ValueError, "hidden size last"),
                    (
                        lambda: norm(w.repeat(3000), None, w.repeat(3000), group),
                        (ValueError, sluice.Error),
                        "rows of 96000 bytes",
                    ),
                    (lambda: merge(x[0], lse, group), ValueError, "must be .tokens, heads, dim"),
                    (lambda: merge(x, lse.half(), group), TypeError, "lse is torch.float16"),
                    (lambda: merge(x, lse.T, group), ValueError, "lse has the shape"),
                    (lambda: merge(x, lse, group), ValueError, "2 ranks cannot share 3 heads"),
                ]
            )

        on_ranks(2, run)

    def test_of_moe(self):
        def run(group, mine):
            moe = st.MoE(group, 2, 8, 4, 1, torch.float32)
            x, results = mine(torch.ones(1, 2, 8)), mine(torch.ones(1, 4, 2, 8))
            w, ids = x[:, :1], x[:, :1].int()
            self.refuses(
                [
                    (lambda: st.MoE(group, 2, 6, 4, 1, x.dtype), ValueError, "multiple of 4"),
                    (lambda: st.MoE(group, 2, 8, 4, 1, x.dtype, fp8="ue8m0"), ValueError, "of 128"),
                    (
                        lambda: st.MoE(group, 2, 8, 4, 1, x.dtype, fp8=True),
                        ValueError,
                        "fp8 is True",
                    ),
                    (
                        lambda: st.MoE(group, 2, 8, 4, 1, x.dtype, layout="x"),
                        ValueError,
                        "layout is",
                    ),
                    (lambda: st.MoE(group, -2, 8, 4, 1, x.dtype), ValueError, "max_tokens must be"),
                    (lambda: st.MoE(group, 2, 8, 4, 33, x.dtype), ValueError, "top_k"),
                    (lambda: moe.dispatch(x.half(), w, ids), TypeError, "x is torch.float16"),
                    (lambda: moe.dispatch(x.repeat(2, 1), w, ids), ValueError, "at most 2, 8"),
                    (lambda: moe.dispatch(x, w[:1], ids), ValueError, "topk_weights has the shape"),
                    (lambda: moe.dispatch(x, w, w), TypeError, "topk_ids is torch.float32"),
                    (lambda: moe.combine(results, 2), ValueError, "no dispatch"),
                ]
            )
            moe.dispatch(x, w, ids)
            self.refuses(
                [
                    (lambda: moe.dispatch(x, w, ids), ValueError, "has not been combined"),
                    (lambda: moe.combine(results, 1), ValueError, "the dispatch had 2"),
                    (lambda: moe.combine(results[1:], 2), ValueError, "results has the shape"),
                ]
            )
            assert_same(moe.combine(results, 2), x)

        on_ranks(1, run)

"""One rank under torchrun: the operations against the process group's own all-reduce."""

import os

import torch
import torch.distributed as dist
from torch_ranks import CUDA, assert_same, device_of, eighths

import sluice.torch as st

gpu = int(os.environ["LOCAL_RANK"])
if CUDA:
    torch.cuda.set_device(gpu)
dist.init_process_group()
with st.connect(device=gpu) as group:
    for count in (0, 5, 2**20 + 1 if CUDA else 1001):
        x = eighths(count, seed=group.rank).to(device_of(group))
        got = st.all_reduce(x, group), st.route(x, group, "rank")[0]
        dist.all_reduce(x)
        assert_same(got, (x, x))
print(f"rank {group.rank} agrees")
dist.destroy_process_group()

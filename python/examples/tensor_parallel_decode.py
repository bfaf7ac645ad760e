"""Greedy decoding of a Llama-style model, tensor-parallel in fp32, with a thread for each GPU.

Every all-reduce and norm of the model is one sluice.torch.all_reduce_rms_norm. The tokens are
compared with those that transformers gives on one device, and the exit status is 1 if they differ.
"""

import argparse
import sys
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

import sluice
import sluice.torch


class Shard:
    """One rank's heads, MLP columns and vocabulary, and its KV cache."""

    def __init__(self, model: Any, group: sluice.Group) -> None:
        self.group, self.config, self.rotary = group, model.config, model.model.rotary_emb
        self.device = torch.device(f"cuda:{group.device}" if torch.cuda.is_available() else "cpu")
        self.weights = {}
        for name, weight in model.state_dict().items():
            if weight.dim() == 2:  # the products that end in an all-reduce are cut by their input
                axis = int("o_proj" in name or "down_proj" in name)
                weight = weight.chunk(group.ranks, axis)[group.rank]
            self.weights[name.removeprefix("model.").removesuffix(".weight")] = weight.to(
                self.device
            )
        self.first_word = group.rank * len(self.weights["embed_tokens"])
        self.cache: dict[str, tuple[Tensor, Tensor]] = {}
        self.length = 0

    def norm(self, part: Tensor, residual: Tensor | None, name: str) -> tuple[Tensor, Tensor]:
        return sluice.torch.all_reduce_rms_norm(
            part, residual, self.weights[name], self.group, self.config.rms_norm_eps
        )

    def attend(self, x: Tensor, layer: str, angles: list[Tensor]) -> Tensor:
        q, k, v = (
            F.linear(x, self.weights[f"{layer}.{name}_proj"])
            .view(1, len(x), -1, self.config.head_dim)
            .transpose(1, 2)
            for name in "qkv"
        )
        q, k = apply_rotary_pos_emb(q, k, *angles)
        if layer in self.cache:
            k, v = (torch.cat(pair, 2) for pair in zip(self.cache[layer], (k, v), strict=True))
        self.cache[layer] = k, v
        heads = F.scaled_dot_product_attention(q, k, v, is_causal=len(x) > 1, enable_gqa=True)
        return F.linear(heads[0].transpose(0, 1).flatten(1), self.weights[f"{layer}.o_proj"])

    def mlp(self, x: Tensor, layer: str) -> Tensor:
        gate, up, down = (self.weights[f"{layer}.{name}_proj"] for name in ("gate", "up", "down"))
        return F.linear(F.silu(F.linear(x, gate)) * F.linear(x, up), down)

    def next_token(self, tokens: list[int]) -> int:
        """Takes the whole prompt, and then one token at a time."""
        positions = torch.arange(self.length, self.length + len(tokens))
        angles = [part.to(self.device) for part in self.rotary(torch.empty(0), positions[None])]
        self.length += len(tokens)

        table = self.weights["embed_tokens"]
        rows = torch.tensor(tokens, device=self.device) - self.first_word
        part = table[rows % len(table)] * ((rows >= 0) & (rows < len(table)))[:, None]
        residual = None
        for number in range(self.config.num_hidden_layers):
            layer = f"layers.{number}"
            x, residual = self.norm(part, residual, f"{layer}.input_layernorm")
            part = self.attend(x, f"{layer}.self_attn", angles)
            x, residual = self.norm(part, residual, f"{layer}.post_attention_layernorm")
            part = self.mlp(x, f"{layer}.mlp")
        x, _ = self.norm(part, residual, "norm")

        logit, word = F.linear(x[-1], self.weights["lm_head"]).max(0)
        best = x.new_zeros(self.group.ranks, 2)
        best[self.group.rank] = torch.stack([logit, (word + self.first_word).float()])
        best = sluice.torch.all_reduce(best, self.group).cpu()
        self.group.check()
        return int(best[best[:, 0].argmax(), 1])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model",
        default="HuggingFaceTB/SmolLM2-135M-Instruct",
        help="a name on the hub, or a folder",
    )
    parser.add_argument("--ranks", type=int, default=3)
    parser.add_argument("--prompt", default="The capital of France is")
    parser.add_argument("--tokens", type=int, default=12, help="the most to generate")
    options = parser.parse_args()

    tokenizer: Any = AutoTokenizer.from_pretrained(options.model)
    model: Any = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    config, prompt = model.config, tokenizer(options.prompt, return_tensors="pt")
    if config.model_type != "llama" or config.attention_bias or config.mlp_bias:
        parser.error(f"--model must be a Llama without biases, not this {config.model_type}")
    if (
        options.ranks < 1
        or config.num_key_value_heads % options.ranks
        or config.vocab_size % options.ranks
    ):
        parser.error(
            f"--ranks must divide {config.num_key_value_heads} KV heads and the vocabulary"
        )
    if options.tokens < 1 or prompt.input_ids.numel() == 0:
        parser.error("--tokens must be 1 or more, and --prompt must not be empty")

    @torch.inference_mode()
    def decode(group: sluice.Group) -> list[int]:
        shard = Shard(model, group)
        tokens = [shard.next_token(prompt.input_ids[0].tolist())]
        while len(tokens) < options.tokens and tokens[-1] != tokenizer.eos_token_id:
            tokens.append(shard.next_token(tokens[-1:]))
        return tokens

    whole = model.generate(**prompt, max_new_tokens=options.tokens, do_sample=False)
    expected = whole[0, prompt.input_ids.numel() :].tolist()
    results = sluice.spawn(options.ranks, decode)
    print(f"transformers: {tokenizer.decode(expected)!r}")
    for rank, tokens in enumerate(results):
        print(f"rank {rank}: {tokenizer.decode(tokens)!r}")
    same = all(tokens == expected for tokens in results)
    print(f"the {len(expected)} tokens are the same on every rank" if same else "the tokens differ")
    return 0 if same else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (sluice.Error, OSError) as error:
        sys.exit(f"error: {error}")

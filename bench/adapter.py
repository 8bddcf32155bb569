"""An update with `eal_loss` against the same Hugging Face model's update with its own loss.

python -m bench.adapter [--size tiny|small] [--families marian t5 ...]
"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import Tensor

from eal_kernels.hf import eal_loss
from eal_kernels.hf.families import FAMILIES

TARGET = 2.1
PAD, END, FIRST_WORD = 1, 2, 4
LENGTH = 32
# Layers a side, width, feed-forward width and subwords, as in the presets of the same names.
SIZES = {"toy": (1, 16, 16, 64), "tiny": (4, 128, 512, 4096), "small": (6, 512, 1024, 10_000)}


def make_model(family: str, size: str, device: torch.device) -> Any:
    """A model with random weights. Dropout and layerdrop are the family's defaults."""
    layers, width, ffn_width, subwords = SIZES[size]
    if family == "t5":
        shape = {"num_layers": layers, "num_heads": 4, "d_kv": width // 4, "d_ff": ffn_width}
    else:
        stack = {"layers": layers, "attention_heads": 4, "ffn_dim": ffn_width}
        shape = {f"{side}_{k}": v for side in ("encoder", "decoder") for k, v in stack.items()}
    marks = {"pad_token_id": PAD, "eos_token_id": END, "decoder_start_token_id": END}
    settings: dict[str, Any] = {"vocab_size": subwords, "d_model": width} | shape | marks
    attention = "eager" if device.type == "cpu" else None  # In bf16, sdpa is slower on a CPU.
    config = transformers.AutoConfig.for_model(family, **settings)
    model = transformers.AutoModelForSeq2SeqLM.from_config(config, attn_implementation=attention)
    return model.to(device).train()


def make_batch(sentences: int, subwords: int, device: torch.device) -> dict[str, Tensor]:
    def side(padding: int) -> Tensor:
        past_end = torch.arange(LENGTH) - torch.randint(LENGTH * 3 // 4, LENGTH, (sentences, 1))
        ids = torch.randint(FIRST_WORD, subwords, (sentences, LENGTH))
        return ids.masked_fill(past_end == 0, END).masked_fill(past_end > 0, padding).to(device)

    source = side(PAD)
    return {"input_ids": source, "attention_mask": (source != PAD).long(), "labels": side(-100)}


def race(family: str, options: argparse.Namespace) -> list[tuple[float, float]]:
    """Return the seconds of a plain update and of one with EAL, for each round."""
    torch.manual_seed(0)
    device = torch.device(options.device)
    model = make_model(family, options.size, device)
    batch = make_batch(options.tokens // LENGTH, model.config.vocab_size, device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)

    def seconds(loss_of: Callable[[], Tensor]) -> float:
        started = time.perf_counter()
        with torch.autocast(device.type, torch.bfloat16, enabled=options.precision == "bf16"):
            loss = loss_of()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)  # as the Trainer does
        optimizer.step()
        optimizer.zero_grad()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return time.perf_counter() - started

    rounds = [
        (seconds(lambda: model(**batch).loss), seconds(lambda: eal_loss(model, batch)))
        for _ in range(1 + options.rounds)
    ]
    return rounds[1:]  # The first round fills caches and compiles kernels.


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--size", choices=SIZES, default="tiny")
    parser.add_argument("--tokens", type=int, default=1024, help="on each side, with padding")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--precision", choices=("bf16", "fp32"), default="bf16")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args(argv)
    if options.rounds < 1 or options.tokens < LENGTH:
        parser.error(f"--rounds must be 1 or more, and --tokens {LENGTH} or more")

    print(f"torch {torch.__version__}, transformers {transformers.__version__}, {vars(options)}\n")
    print(f"| Model | Plain, ms | With EAL, ms | Ratio | Rounds' range | Within {TARGET}× |")
    print("|---|--:|--:|--:|--:|---|")
    for family in options.families:
        rounds = race(family, options)
        plain, with_eal = (1000 * statistics.median(times) for times in zip(*rounds, strict=True))
        # Neighbouring updates share the machine's state, so the ratio is taken within a round.
        ratios = [second / first for first, second in rounds]
        ratio = statistics.median(ratios)
        cells = f"{plain:.0f} | {with_eal:.0f} | {ratio:.2f} | {min(ratios):.2f}-{max(ratios):.2f}"
        print(
            f"| {FAMILIES[family]} | {cells} | {'yes' if ratio <= TARGET else 'no'} |", flush=True
        )


if __name__ == "__main__":
    main()

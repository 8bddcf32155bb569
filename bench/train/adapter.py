"""An update with `eal_loss` against the same Hugging Face model's update with its own loss.

python -m bench.train.adapter [--size tiny|llm-vocabulary|nllb-600m|...] [--families marian t5 ...]
"""

import argparse
import functools
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor

from bench.common import Comparison, table
from bench.op.probes import peak_bytes
from eal_kernels.hf import eal_loss
from eal_kernels.hf.families import FAMILIES, LANGUAGE_MODELS
from eal_nmt.system.devices import DTYPES, choose_precision

PAD, EOS, FIRST_WORD = 1, 2, 4
LENGTH = 32
SIX = ("marian", "pegasus", "bart", "mbart", "m2m_100", "t5")
FOUR = ("llama", "qwen3", "gemma3_text", "gpt2")
NAMES = FAMILIES | {family: LANGUAGE_MODELS[family] for family in FOUR}


class Size(NamedTuple):
    layers: int  # on each side
    width: int
    ffn_width: int
    heads: int
    subwords: int
    tokens: int  # with padding: on each side, or in a language model's prompts and answers
    families: tuple[str, ...] = SIX


SIZES = {
    "toy": Size(1, 16, 16, 4, 64, 64),
    "tiny": Size(4, 128, 512, 4, 4096, 1024),
    "small": Size(6, 512, 1024, 4, 10_000, 1024),
    "nllb-vocabulary": Size(4, 128, 512, 4, 256_206, 2048),
    "llm-vocabulary": Size(4, 128, 512, 4, 150_000, 2048, FOUR),
    "nllb-600m": Size(12, 1024, 4096, 16, 256_206, 4096, ("m2m_100",)),
}


def make_model(family: str, size: Size, device: torch.device) -> Any:
    """A model with random weights. Dropout and layerdrop are the family's defaults."""
    layers, width, ffn_width, heads, subwords, *_ = size
    if family in FOUR:
        shape = {"num_hidden_layers": layers, "num_attention_heads": heads, "hidden_size": width}
        shape |= {"num_key_value_heads": heads, "head_dim": width // heads}
        shape |= {"intermediate_size": ffn_width, "n_inner": ffn_width, "bos_token_id": EOS}
    elif family.endswith("t5"):
        shape = {
            "num_layers": layers,
            "num_heads": heads,
            "d_kv": width // heads,
            "d_ff": ffn_width,
        }
    else:
        stack = {"layers": layers, "attention_heads": heads, "ffn_dim": ffn_width}
        shape = {f"{side}_{k}": v for side in ("encoder", "decoder") for k, v in stack.items()}
    special_ids = {"pad_token_id": PAD, "eos_token_id": EOS, "decoder_start_token_id": EOS}
    settings: dict[str, Any] = {"vocab_size": subwords, "d_model": width} | shape | special_ids
    attention = "eager" if device.type == "cpu" else None  # In bf16, sdpa is slower on a CPU.
    config = transformers.AutoConfig.for_model(family, **settings)
    with device:
        kind: Any = transformers.AutoModelForSeq2SeqLM
        if family in FOUR:
            kind = transformers.AutoModelForCausalLM
        return kind.from_config(config, attn_implementation=attention).train()


def make_batch(family: str, tokens: int, subwords: int, device: torch.device) -> dict[str, Tensor]:
    """A language model's example is a prompt and an answer, of a sentence's length each."""
    sentences = max(1, tokens // LENGTH // (2 if family in FOUR else 1))

    def side(padding: int) -> Tensor:
        past_end = torch.arange(LENGTH) - torch.randint(LENGTH * 3 // 4, LENGTH, (sentences, 1))
        ids = torch.randint(FIRST_WORD, subwords, (sentences, LENGTH))
        return ids.masked_fill(past_end == 0, EOS).masked_fill(past_end > 0, padding).to(device)

    ids, labels = side(PAD), side(-100)
    if family in FOUR:
        ids = torch.cat([ids.flip(1), labels.where(labels >= 0, PAD)], dim=1)
        labels = torch.nn.functional.pad(labels, (LENGTH, 0), value=-100)
    return {"input_ids": ids, "attention_mask": (ids != PAD).long(), "labels": labels}


def race(family: str, options: argparse.Namespace) -> tuple[list[list[float]], list[int]]:
    """Return each round's seconds and then the peak bytes, of a plain update and one with EAL."""
    torch.manual_seed(0)
    device, size = torch.device(options.device), SIZES[options.size]
    model, dtype = make_model(family, size, device), DTYPES[options.precision]
    batch = make_batch(family, options.tokens or size.tokens, size.subwords, device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)

    def seconds(loss_of: Callable[[], Tensor]) -> float:
        started = time.perf_counter()
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            loss = loss_of()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)  # as the Trainer does
        optimizer.step()
        optimizer.zero_grad()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return time.perf_counter() - started

    losses = (lambda: model(**batch).loss), (lambda: eal_loss(model, batch))
    updates = [functools.partial(seconds, loss_of) for loss_of in losses]
    # The first round fills caches, compiles kernels and makes the optimiser's state.
    rounds = [[update() for update in updates] for _ in range(1 + options.rounds)][1:]
    return rounds, [peak_bytes(update, device) for update in updates]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", choices=NAMES)
    parser.add_argument("--size", choices=SIZES, default="tiny")
    parser.add_argument("--tokens", type=int, help="on each side, with padding")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--precision", choices=("auto", *DTYPES), default="auto")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--json", type=Path, metavar="FILE", help="gets every round")
    options = parser.parse_args(argv)
    options.precision = choose_precision(options.precision, torch.device(options.device))
    size = SIZES[options.size]
    if options.rounds < 1 or (options.tokens or size.tokens) < LENGTH:
        parser.error(f"--rounds must be 1 or more, and --tokens {LENGTH} or more")

    print(f"torch {torch.__version__}, transformers {transformers.__version__}, {vars(options)}\n")
    record: dict[str, Any] = {"comparisons": []}
    rows = []
    for family in options.families or size.families:
        rounds, peaks = race(family, options)
        times = [1000 * statistics.median(seconds) for seconds in zip(*rounds, strict=True)]
        megabytes = [peak / 2**20 for peak in peaks]
        # Neighbouring updates share the machine's state, so the ratio is taken within a round.
        ratios = [second / first for first, second in rounds]
        cells = [NAMES[family], *(f"{ms:.0f}" for ms in times)]
        cells += [f"{statistics.median(ratios):.2f}", f"{min(ratios):.2f}-{max(ratios):.2f}"]
        rows.append([*cells, *(f"{peak:,.1f}" for peak in megabytes)])
        record[family] = {"seconds": rounds, "peak_bytes": peaks}
        name = f"{NAMES[family]} at `{options.size}`: the adapter against the stock update"
        for unit, (plain, with_eal) in ("ms", times), ("peak MB", megabytes):
            record["comparisons"].append(Comparison(f"{name}, {unit}", with_eal, plain))
    header = ["Model", "Plain, ms", "With EAL, ms", "Ratio", "Rounds' range"]
    print(table([*header, "Plain, MB", "With EAL, MB"], rows))
    if options.json:
        options.json.write_text(json.dumps(record) + "\n")


if __name__ == "__main__":
    main()

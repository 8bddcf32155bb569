"""The peer of `to_bleu`: Hugging Face's Pegasus, a pre-norm Transformer, in a bare loop."""

import argparse
import itertools
import json
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers

from bench.train.hugging_face import config_values, summed_loss
from bench.train.workloads import BEAM, real_labels
from eal_nmt.batch import EOS, PAD, Batch, Example, collate
from eal_nmt.data.batches import by_length
from eal_nmt.data.formats.lines import read_lines
from eal_nmt.data.subwords import Subwords, learn
from eal_nmt.settings import Settings
from eal_nmt.system.devices import DTYPES, choose_precision, no_cudnn_attention
from eal_nmt.system.process import keep_freed_memory

_OPTIONS, _SUBWORDS = "options.json", "subwords.model"
_SEARCH_TOKENS = {"cpu": 1024, "cuda": 16_384}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m bench.train.pegasus_peer",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    for name in ("source", "target", "out"):
        add(name)
    add("--device", choices=("cpu", "cuda"), default="cpu", help="trains here")
    add("--seed", type=int, default=1, help="of the weights, the batches and dropout")
    add("--save-every", type=int, default=250, help="updates between saved weights")
    add("--max-updates", type=int, default=8000, help="where training ends")
    add("--rate", type=float, default=3e-3, help="the peak learning rate")
    add("--warmup", type=int, default=200, help="updates until the peak")
    add("--average", type=float, default=0.1, help="as `train.average`; 0 keeps the last weights")
    add("--dropout", type=float, default=0.05, help="on embeddings and on each block's output")
    add("--label-smoothing", type=float, default=0.1, help="mass spread over the vocabulary")
    add("--batch-tokens", type=int, default=2048, help="on each side, with padding")
    add("--subwords", type=int, default=4096, help="size of the joint vocabulary")
    add("--layers", type=int, default=4, help="on each side")
    add("--width", type=int, default=128, help="the feed-forward blocks have four times this")
    add("--init-std", type=float, default=0.09, help="of the first weights")
    add("--length-penalty", type=float, default=1.0, help="of the search that scores it")
    return parser


def _settings(options: argparse.Namespace, subwords: int) -> Settings:
    values = {
        "model.encoder_layers": options.layers,
        "model.decoder_layers": options.layers,
        "model.width": options.width,
        "model.ffn_width": 4 * options.width,
        "model.dropout": options.dropout,
        "data.subwords": subwords,
    }
    return Settings.from_values(values, "the peer's options")


def build_model(options: argparse.Namespace, subwords: Subwords, device: torch.device) -> Any:
    attention = "sdpa" if device.type == "cuda" else "eager"  # the faster on each
    values = config_values(_settings(options, len(subwords)), attention)
    config = transformers.PegasusConfig(init_std=options.init_std, **values)
    model: Any = transformers.PegasusForConditionalGeneration(config)
    return model.to(device)


def _trained(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    return {name: weight for name, weight in model.named_parameters() if weight.requires_grad}


def epoch(examples: list[Example], batch_tokens: int, rng: random.Random) -> Iterator[Batch]:
    """Yield batches in a random order, each of pairs with like lengths on both sides."""
    pairs = rng.sample(examples, len(examples))
    pairs.sort(key=lambda pair: len(pair.source) - len(pair.target))
    lengths = [max(len(pair.source), len(pair.target)) + 1 for pair in pairs]
    groups = list(by_length(lengths, batch_tokens))
    for group in rng.sample(groups, len(groups)):
        yield collate([pairs[index] for index in group])


def train(options: argparse.Namespace) -> None:
    device, out = torch.device(options.device), Path(options.out)
    sides = [list(read_lines(Path(path))) for path in (options.source, options.target)]
    data = _settings(options, options.subwords).data
    subwords = Subwords(learn([*sides[0], *sides[1]], data, []))
    examples = [
        Example((), source, target)
        for source, target in zip(*map(subwords.encode, sides), strict=True)
        if max(len(source), len(target)) <= data.max_tokens
    ]
    out.mkdir(parents=True)
    (out / _SUBWORDS).write_bytes(subwords.model)
    (out / _OPTIONS).write_text(json.dumps(vars(options)))

    torch.manual_seed(options.seed)
    model = build_model(options, subwords, device).train()
    weights = _trained(model)
    ema = {name: weight.detach().clone() for name, weight in weights.items()}
    optimizer = torch.optim.AdamW(weights.values(), betas=(0.9, 0.98), weight_decay=0.0, fused=True)
    dtype = DTYPES[choose_precision("auto", device)]
    scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)
    rng = random.Random(options.seed)
    epochs = (epoch(examples, options.batch_tokens, rng) for _ in itertools.count())
    batches = itertools.islice(itertools.chain.from_iterable(epochs), options.max_updates)
    for update, batch in enumerate(batches, 1):
        source, target, _ = batch.to(device)
        with torch.autocast(device.type, dtype, dtype != torch.float32), no_cudnn_attention():
            loss = summed_loss(
                model, source, target[:, :-1], target[:, 1:], options.label_smoothing
            )
        scaler.scale(loss / real_labels(batch)).backward()
        factor = min(update / options.warmup, (options.warmup / update) ** 0.5)
        optimizer.param_groups[0]["lr"] = options.rate * factor
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        share = 1 / max(1.0, options.average * (update + 1))
        with torch.no_grad():
            torch._foreach_lerp_(list(ema.values()), list(weights.values()), share)
        if update % options.save_every == 0 or update == options.max_updates:
            torch.save(ema, out / "partial")
            (out / "partial").rename(out / f"{update}.pt")


def translate(weights: Path, lines: list[str], device: torch.device) -> list[str]:
    options = argparse.Namespace(**json.loads(weights.with_name(_OPTIONS).read_text()))
    subwords = Subwords(weights.with_name(_SUBWORDS).read_bytes())
    model = build_model(options, subwords, device).eval()
    saved, sources = torch.load(weights, map_location=device), subwords.encode(lines)
    for name, weight in _trained(model).items():
        weight.detach().copy_(saved[name].detach())
    translations = {}
    for group in by_length([len(ids) + 1 for ids in sources], _SEARCH_TOKENS[device.type]):
        source = collate([Example((), sources[index]) for index in group]).source.to(device)
        rows = model.generate(
            input_ids=source,
            attention_mask=source != PAD,
            num_beams=BEAM,
            length_penalty=options.length_penalty,
            max_length=2 * source.shape[1] + 10,
            suppress_tokens=subwords.unsafe_ids(),
        )
        for index, row in zip(group, rows.tolist(), strict=True):
            translations[index] = subwords.decode(row[1 : [*row, EOS].index(EOS)])
    return [translations[index] for index in range(len(lines))]


if __name__ == "__main__":
    keep_freed_memory()  # as `eal` does
    train(_parser().parse_args())

"""Fine-tune a small chat model to translate German, with and without EAL, in equally many passes.

python -m bench.quality.language_model DATA [--arms stock gamma-0.1 gamma-1] [--results FOLDER]

DATA holds Multi30k's train and val files. A stopped arm resumes, and a finished one is only read.
"""

import argparse
import functools
import json
import random
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import peft
import torch
import transformers
from transformers.trainer_utils import get_last_checkpoint

import eal_nmt
from bench.common import ROOT, table, write_lines
from eal_kernels import alignment_weights, capture_attention, method
from eal_kernels.hf import EalConfig, EalTrainer, families
from eal_nmt.bleu import PairedBootstrap
from examples import fine_tune

INSTRUCTION, PAIRS, BATCH = "Translate into English:", 2000, 8
GAMMAS = {"stock": None, "gamma-0.1": method.GAMMA, "gamma-1": method.TEACHING_GAMMA}
SHARED = ("model", "passes", "lines", "layer")
GOLD = ROOT / "bench/results/multi30k-val.gold"


def train(model: Any, tokenizer: Any, arm: str, options: argparse.Namespace) -> tuple[Any, int]:
    """Return the model with its LoRA merged, and the number of updates."""
    make: Any = transformers.Trainer
    updates = options.passes
    if (gamma := GAMMAS[arm]) is not None:
        make = functools.partial(EalTrainer, eal=EalConfig(gamma=gamma, layer=options.layer))
        updates = round(options.passes / (2 - 1 / method.WARMUP_PARTS))
    pairs = fine_tune.read(options.data / "train.de", options.data / "train.en", INSTRUCTION)
    sample = random.Random(0).sample(pairs, min(len(pairs), PAIRS))
    rows = [fine_tune.encode(model, tokenizer, *pair) for pair in sample]
    transformers.set_seed(0)
    lora = peft.LoraConfig(task_type="CAUSAL_LM", r=16, target_modules="all-linear")
    model, folder = peft.get_peft_model(model, lora), options.results / arm
    folder.mkdir(exist_ok=True)
    arguments = transformers.TrainingArguments(
        str(folder), max_steps=updates, per_device_train_batch_size=BATCH, learning_rate=1e-3,
        train_sampling_strategy="group_by_length", use_cpu=not torch.cuda.is_available(),
        save_steps=25, save_total_limit=1, logging_steps=25, disable_tqdm=True,
    )  # fmt: skip
    collator = transformers.DataCollatorForSeq2Seq(tokenizer)
    make(model, arguments, collator, rows).train(get_last_checkpoint(str(folder)))
    return model.merge_and_unload().eval(), updates


def subwords_of_words(tokenizer: Any, text: str, sentence: str) -> torch.Tensor:
    """[words, tokens], 1 where a token of `text` is part of a word of the `sentence` in it."""
    offsets = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True).offset_mapping
    start, rows = text.index(sentence), []
    for word in sentence.split(" "):
        if word:
            rows.append([first < start + len(word) and last > start for first, last in offsets])
        start += len(word) + 1
    return torch.tensor(rows).float()


@torch.no_grad()
def read_pair(
    model: Any, tokenizer: Any, layer: Any, source: str, target: str
) -> tuple[float, int, str]:
    """Return a pair's summed loss, its number of labels, and the links by which EAL would mix.

    Each source word is linked to the target word that has most of its weight.
    """
    row = fine_tune.encode(model, tokenizer, source, target)
    ids, prompt_length = torch.tensor(row["input_ids"]).to(model.device), row["labels"].count(-100)
    labels = ids[prompt_length:]
    with capture_attention(layer) as seen:
        logits = model(ids[None, :-1], logits_to_keep=len(labels), use_cache=False).logits[0]
    loss = torch.nn.functional.cross_entropy(logits, labels, reduction="sum")
    query, key = seen.query[:, prompt_length - 1 :], seen.key[:, :prompt_length]
    prompt, ending = fine_tune.prompt_and_ending(tokenizer, source)
    sources = subwords_of_words(tokenizer, prompt, source.removeprefix(f"{INSTRUCTION} "))
    targets = subwords_of_words(tokenizer, target + ending, target)
    best = (sources @ alignment_weights(query, key)[0].cpu() @ targets.T).argmax(1).tolist()
    return float(loss), len(labels), " ".join(f"{i}-{j}" for i, j in enumerate(best))


def run(arm: str, valid: fine_tune.Pairs, options: argparse.Namespace) -> dict[str, Any]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    # SmolLM2's default system message would make each example a third longer.
    if tokenizer.chat_template:
        tokenizer.chat_template = tokenizer.chat_template.replace("loop.first and", "false and")
    model, updates = train(fine_tune.load(options.model), tokenizer, arm, options)
    [layer] = families.cross_attentions(model, options.layer)
    read = [read_pair(model, tokenizer, layer, *pair) for pair in valid]
    result = dict(zip(("losses", "labels", "links"), zip(*read, strict=True), strict=True))
    translations = fine_tune.translate(model, tokenizer, [source for source, _ in valid])
    return result | {"updates": updates, "translations": translations}


def error_rate(links: list[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        gold = write_lines(Path(folder, "gold"), GOLD.read_text().splitlines()[: len(links)])
        return eal_nmt.aer(write_lines(Path(folder, "links"), links), gold).aer


def summary(results: dict[str, dict[str, Any]], references: list[str]) -> str:
    """Compare each arm with the first. The intervals hold 95%, over sentences and not seeds."""
    bootstrap, baseline = PairedBootstrap(references, None), next(iter(results.values()))
    baseline_bleu, rows = bootstrap.resample(baseline["translations"]), []
    for arm, result in results.items():
        bleu, labels = bootstrap.resample(result["translations"]), sum(result["labels"])
        gaps = np.subtract(result["losses"], baseline["losses"])
        bleu_margin = 1.96 * np.std(bleu.samples - baseline_bleu.samples)
        loss_margin = 1.96 * gaps.std() * len(gaps) ** 0.5 / labels
        rows.append([
            f"`{arm}`", str(result["updates"]),
            f"{bleu.bleu:.2f}", f"{bleu.bleu - baseline_bleu.bleu:+.2f} ± {bleu_margin:.2f}",
            f"{sum(result['losses']) / labels:.3f}",
            f"{gaps.sum() / labels:+.3f} ± {loss_margin:.3f}",
            f"{error_rate(result['links']):.1f}",
        ])  # fmt: skip
    return table(["Arm", "Updates", "BLEU", "Difference", "Loss", "Difference", "AER"], rows)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--arms", nargs="+", choices=GAMMAS, default=list(GAMMAS))
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--passes", type=int, default=437, help=f"over {BATCH} pairs, in each arm")
    parser.add_argument("--layer", type=int, help="that mixes, and whose links are scored")
    parser.add_argument("--lines", type=int, help="validate on the first so many pairs")
    parser.add_argument("--results", type=Path, default=Path("build/bench/language-model"))
    options = parser.parse_args(argv)
    options.results.mkdir(parents=True, exist_ok=True)
    settings = json.dumps({name: getattr(options, name) for name in SHARED})
    if (path := options.results / "settings.json").exists() and path.read_text() != settings:
        parser.error(f"{options.results} is of other settings, so give another --results")
    path.write_text(settings)

    valid = fine_tune.read(options.data / "val.de", options.data / "val.en", INSTRUCTION)
    valid, results = valid[: options.lines], {}
    for arm in options.arms:
        path = options.results / f"{arm}.json"
        if not path.exists():
            path.write_text(json.dumps(run(arm, valid, options)))
        results[arm] = json.loads(path.read_text())
    print(summary(results, [target for _, target in valid]))


if __name__ == "__main__":
    main()

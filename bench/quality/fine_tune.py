"""Fine-tune t5-small on 2,000 Multi30k pairs by each method, and validate after each epoch.

python -m bench.quality.fine_tune DATA [--arms stock r-drop ...] [--epochs 6] [--results FOLDER]

DATA holds train.en, train.de, val.en and val.de. An arm that has its file is not trained again.
"""

import argparse
import functools
import json
import random
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers

from eal_kernels import method
from eal_kernels.hf import EalConfig, EalSeq2SeqTrainer
from examples import fine_tune

MODEL, PREFIX, PAIRS = "google-t5/t5-small", "translate English to German:", 2000
SHARED = ("epochs", "learning_rate", "precision")
ARMS: dict[str, dict[str, Any] | None] = {
    "stock": None,
    "r-drop": {"ratio": 0.0, "kl": method.KL},
    "paper": {"gamma": method.GAMMA, "kl": 0.0},
    "eal-train": {"gamma": method.TEACHING_GAMMA, "kl": method.KL},
    "paper-kl": {"gamma": method.GAMMA, "kl": method.KL},
}


class Validation(transformers.TrainerCallback):
    def __init__(self, tokenizer: Any, pairs: fine_tune.Pairs) -> None:
        self.tokenizer, self.pairs = tokenizer, sorted(pairs, key=lambda pair: len(pair[1]))
        self.rows: list[dict[str, float]] = []

    def on_epoch_end(self, args: Any, state: Any, *_: Any, **kwargs: Any) -> None:
        model, total, count = kwargs["model"].eval(), 0.0, 0
        collate = transformers.DataCollatorForSeq2Seq(self.tokenizer)
        rows = [self.tokenizer(source, text_target=target) for source, target in self.pairs]
        with torch.no_grad(), torch.autocast(model.device.type, torch.bfloat16, args.bf16):
            for start in range(0, len(rows), 32):
                batch = collate(rows[start : start + 32]).to(model.device)
                labels = int((batch["labels"] != -100).sum())
                total, count = total + labels * float(model(**batch).loss), count + labels
            bleu = fine_tune.bleu(model, self.tokenizer, self.pairs).score
        self.rows.append({"update": state.global_step, "loss": total / count, "bleu": bleu})
        print(self.rows[-1], flush=True)


def train(arm: str, options: argparse.Namespace) -> dict[str, Any]:
    pairs, valid = (
        fine_tune.read(options.data / f"{split}.en", options.data / f"{split}.de", PREFIX)
        for split in ("train", "val")
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model, validation = fine_tune.load(MODEL), Validation(tokenizer, valid)
    make: Any = transformers.Seq2SeqTrainer
    if (settings := ARMS[arm]) is not None:
        make = functools.partial(EalSeq2SeqTrainer, eal=EalConfig(**settings))
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.Seq2SeqTrainingArguments(
            folder, num_train_epochs=options.epochs, per_device_train_batch_size=32,
            learning_rate=options.learning_rate, lr_scheduler_type="constant",
            bf16=options.precision == "bf16",
            train_sampling_strategy="group_by_length", use_cpu=not torch.cuda.is_available(),
            save_strategy="no", logging_strategy="epoch", disable_tqdm=True,
        )  # fmt: skip
        rows = [tokenizer(en, text_target=de) for en, de in random.Random(0).sample(pairs, PAIRS)]
        collator = transformers.DataCollatorForSeq2Seq(tokenizer, model)
        make(model, arguments, collator, rows, callbacks=[validation]).train()
    used = {name: getattr(options, name) for name in SHARED} | {"eal": settings}
    versions = {"torch": torch.__version__, "transformers": transformers.__version__}
    return used | versions | {"validations": validation.rows}


def table(results: dict[str, dict[str, Any]]) -> str:
    lines = ["| Arm | Best BLEU | At epoch | Best loss | At epoch |", "|---|--:|--:|--:|--:|"]
    for arm, result in results.items():
        rows = list(enumerate(result["validations"], 1))
        first, high = max(rows, key=lambda row: row[1]["bleu"])
        second, low = min(rows, key=lambda row: row[1]["loss"])
        lines.append(f"| `{arm}` | {high['bleu']:.2f} | {first} | {low['loss']:.3f} | {second} |")
    return "\n".join(lines)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--learning-rate", type=float, default=1e-3)
    parser.add_argument("--precision", choices=("bf16", "fp32"), default="bf16")
    parser.add_argument("--results", type=Path, default=Path("build/bench/fine-tune"))
    options = parser.parse_args(argv)
    options.results.mkdir(parents=True, exist_ok=True)
    results = {}
    for arm in options.arms:
        path = options.results / f"{arm}.json"
        if not path.exists():
            path.write_text(json.dumps(train(arm, options), indent=1) + "\n")
        results[arm] = json.loads(path.read_text())
        if any(results[arm][name] != getattr(options, name) for name in SHARED):
            parser.error(f"{path} is of other settings, so give another --results")
    print(table(results))


if __name__ == "__main__":
    main()

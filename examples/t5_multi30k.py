"""Fine-tune t5-small on Multi30k, English to German, and print its BLEU.

python -m examples.t5_multi30k DATA --out runs/t5

DATA holds train.en, train.de, test2016.en and test2016.de. The marked lines add EAL.
"""

import argparse
import functools
from pathlib import Path
from typing import Any

import sacrebleu
import torch
import transformers

from eal_kernels.hf import EalConfig, EalSeq2SeqTrainer  # EAL

MODEL = "google-t5/t5-small"
PREFIX = "translate English to German: "  # 5 tokens


def read(folder: Path, split: str) -> list[tuple[str, str]]:
    english, german = (
        (folder / f"{split}.{language}").read_text(encoding="utf-8").removesuffix("\n").split("\n")
        for language in ("en", "de")
    )
    return [(PREFIX + source, target) for source, target in zip(english, german, strict=True)]


def fine_tune(model: Any, tokenizer: Any, options: argparse.Namespace) -> None:
    arguments = transformers.Seq2SeqTrainingArguments(
        output_dir=options.out,
        max_steps=options.updates,
        per_device_train_batch_size=options.batch_size,
        train_sampling_strategy="group_by_length",
        learning_rate=3e-4,
        bf16=options.bf16,
        use_cpu=not torch.cuda.is_available(),
        logging_steps=max(1, options.updates // 10),
        save_strategy="no",
    )
    make_trainer: Any = transformers.Seq2SeqTrainer
    if not options.plain:  # EAL
        make_trainer = functools.partial(EalSeq2SeqTrainer, eal=EalConfig(prefix_length=5))  # EAL
    trainer = make_trainer(
        model=model,
        args=arguments,
        train_dataset=[tokenizer(en, text_target=de) for en, de in read(options.data, "train")],
        data_collator=transformers.DataCollatorForSeq2Seq(tokenizer, model),
        processing_class=tokenizer,
    )
    trainer.train()
    trainer.save_model()


def translate(model: Any, tokenizer: Any, sources: list[str]) -> list[str]:
    """Decode greedily in fp32, in batches of sentences of like length."""
    ordered, found = sorted(sources, key=len), dict[str, str]()
    for start in range(0, len(ordered), 50):
        lines = ordered[start : start + 50]
        batch = tokenizer(lines, padding=True, return_tensors="pt").to(model.device)
        ids = model.generate(**batch, num_beams=1, max_new_tokens=2 * batch.input_ids.shape[1])
        found.update(zip(lines, tokenizer.batch_decode(ids, skip_special_tokens=True), strict=True))
    return [found[line] for line in sources]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="for the model and translations")
    parser.add_argument("--updates", type=int, default=150, help="0 scores t5-small as it comes")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--bf16", action="store_true", help="train under bf16 autocast")
    parser.add_argument("--plain", action="store_true", help="train without EAL")  # EAL
    options = parser.parse_args(argv)
    sources, references = map(list, zip(*read(options.data, "test2016"), strict=True))
    options.out.mkdir(parents=True, exist_ok=True)

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    attention = "eager" if device == "cpu" else None  # In bf16, sdpa is slower on a CPU.
    load = functools.partial(
        transformers.AutoModelForSeq2SeqLM.from_pretrained, attn_implementation=attention
    )
    if options.updates:
        fine_tune(load(MODEL), tokenizer, options)
    model = load(options.out if options.updates else MODEL).to(device)

    translations = translate(model, tokenizer, sources)
    (options.out / "test2016.de").write_text("\n".join(translations) + "\n", encoding="utf-8")
    bleu = sacrebleu.BLEU()
    print(bleu.corpus_score(translations, [references]), bleu.get_signature())


if __name__ == "__main__":
    main()

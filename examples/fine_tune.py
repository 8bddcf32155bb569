"""Fine-tune a Hugging Face model to translate two text files, and print BLEU before and after.

python examples/fine_tune.py Helsinki-NLP/opus-mt-en-de train.en train.de --out tuned [--lora]

The model is an encoder-decoder, or a language model with an instruction in --prefix. Line i of one
file translates line i of the other. The marked lines add EAL.
"""

import argparse
import functools
import random
from pathlib import Path
from typing import Any

import sacrebleu
import torch
import transformers

from eal_kernels.hf import EalTrainer  # EAL
from eal_kernels.hf.languages import set_languages

MOST_TOKENS = 250  # on a side. Most models have 512 positions
Pairs = list[tuple[str, str]]


def read(source: Path, target: Path, prefix: str) -> Pairs:
    sources, targets = (
        [line.strip() for line in path.read_bytes().decode("utf-8-sig").rstrip().split("\n")]
        for path in (source, target)
    )
    if len(sources) != len(targets):
        raise SystemExit(f"{source} has {len(sources)} lines but {target} has {len(targets)}.")
    pairs = zip(sources, targets, strict=True)
    return [(f"{prefix} {one}".strip(), other) for one, other in pairs if one and other]


def hold_out(pairs: Pairs) -> tuple[Pairs, Pairs]:
    """Keep a tenth of the pairs, and at most 500, for BLEU. No sentence of theirs is trained on."""
    held = random.Random(0).sample(pairs, min(500, -(-len(pairs) // 10)))
    sentences = {sentence for pair in held for sentence in pair}
    return [pair for pair in pairs if sentences.isdisjoint(pair)], held


def short(pairs: Pairs, tokenizer: Any) -> Pairs:
    fitting = [
        pair for pair in pairs if max(len(tokenizer.tokenize(s)) for s in pair) <= MOST_TOKENS
    ]
    if len(fitting) < len(pairs):
        print(f"Left out {len(pairs) - len(fitting)} pairs of over {MOST_TOKENS} tokens.")
    return fitting


def load(name: str) -> Any:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    attention = "eager" if device == "cpu" else None  # In bf16, sdpa is slower on a CPU.
    kind: Any = transformers.AutoModelForCausalLM
    if transformers.AutoConfig.from_pretrained(name).is_encoder_decoder:
        kind = transformers.AutoModelForSeq2SeqLM
    return kind.from_pretrained(name, attn_implementation=attention, dtype=torch.float32).to(device)


def prompt_and_ending(tokenizer: Any, source: str) -> tuple[str, str]:
    """Return the text that a language model has before a translation, and after it."""
    if not tokenizer.chat_template:
        return f"{tokenizer.bos_token or ''}{source}\n", tokenizer.eos_token
    chat = functools.partial(tokenizer.apply_chat_template, tokenize=False, enable_thinking=False)
    question, answer = {"role": "user", "content": source}, {"role": "assistant", "content": "..."}
    ending = chat([question, answer]).rpartition("...")[2]
    return chat([question], add_generation_prompt=True), ending


def encode(model: Any, tokenizer: Any, source: str, target: str | None = None) -> dict[str, Any]:
    """Return an example to train on, or with no target one to translate."""
    if model.config.is_encoder_decoder:
        return dict(tokenizer(source, text_target=target))
    prompt, ending = prompt_and_ending(tokenizer, source)
    prompt_ids = tokenizer.encode(prompt, add_special_tokens=False)
    if target is None:
        return {"input_ids": prompt_ids}
    answer = tokenizer.encode(target + ending, add_special_tokens=False)
    return {"input_ids": prompt_ids + answer, "labels": [-100] * len(prompt_ids) + answer}


def stop_ids(model: Any, tokenizer: Any) -> list[int]:
    """A base model's chat template may end an answer with a token that does not yet stop it."""
    known = model.generation_config.eos_token_id or tokenizer.eos_token_id
    ending = tokenizer.encode(prompt_and_ending(tokenizer, "")[1].strip(), add_special_tokens=False)
    return sorted({*(known if isinstance(known, list) else [known]), *ending[:1]})


def translate(model: Any, tokenizer: Any, sources: list[str]) -> list[str]:
    """Decode greedily, in batches of sentences of like length."""
    options: dict[str, Any] = {"num_beams": 1, "do_sample": False, "repetition_penalty": 1.0}
    is_seq2seq = model.config.is_encoder_decoder
    if not is_seq2seq:
        options["eos_token_id"] = stop_ids(model, tokenizer)
    specials = tokenizer(text_target="").input_ids if is_seq2seq else []
    if len(specials) == 2 and specials[0] == tokenizer.eos_token_id:  # mBART's tag comes last
        options["decoder_start_token_id"] = specials[1]
    elif len(specials) == 2:  # and NLLB's first
        options["forced_bos_token_id"] = specials[0]
    translations: dict[str, str] = {}
    by_length = sorted(sources, key=len)
    for start in range(0, len(sources), 64):
        lines = by_length[start : start + 64]
        rows = [encode(model, tokenizer, line) for line in lines]
        side = "right" if is_seq2seq else "left"
        batch = tokenizer.pad(rows, padding_side=side, return_tensors="pt").to(model.device)
        prompt = 0 if is_seq2seq else batch.input_ids.shape[1]
        longest = max(len(tokenizer(line).input_ids) for line in lines)
        limit = min(2 * longest + 10, 2 * MOST_TOKENS)
        ids = model.eval().generate(**batch, **options, max_new_tokens=limit)[:, prompt:]
        translations |= zip(
            lines, tokenizer.batch_decode(ids, skip_special_tokens=True), strict=True
        )
    return [translations[source] for source in sources]


def bleu(model: Any, tokenizer: Any, pairs: Pairs) -> Any:
    translations = translate(model, tokenizer, [source for source, _ in pairs])
    return sacrebleu.corpus_bleu(translations, [[target for _, target in pairs]])


def fine_tune(model: Any, tokenizer: Any, pairs: Pairs, options: argparse.Namespace) -> None:
    rows = [encode(model, tokenizer, source, target) for source, target in pairs]
    if not model.config.is_encoder_decoder:
        model.generation_config.eos_token_id = stop_ids(model, tokenizer)
    if options.lora:
        import peft

        task = "SEQ_2_SEQ_LM" if model.config.is_encoder_decoder else "CAUSAL_LM"
        lora = peft.LoraConfig(task_type=task, r=16, target_modules="all-linear")
        model = peft.get_peft_model(model, lora)
    arguments = transformers.TrainingArguments(
        output_dir=options.out,
        num_train_epochs=options.epochs,
        per_device_train_batch_size=options.batch_size,
        learning_rate=options.learning_rate or (1e-3 if options.lora else 1e-4),
        bf16=options.bf16,
        use_cpu=not torch.cuda.is_available(),
        logging_steps=0.1,
        save_strategy="no",
    )
    make_trainer: Any = transformers.Trainer
    make_trainer = functools.partial(EalTrainer, eal=False if options.plain else None)  # EAL
    make_trainer(
        model=model,
        args=arguments,
        train_dataset=rows,
        data_collator=transformers.DataCollatorForSeq2Seq(tokenizer, model),
        processing_class=tokenizer,
    ).train()
    (model.merge_and_unload() if options.lora else model).save_pretrained(options.out)
    tokenizer.save_pretrained(options.out)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a name on the hub, or a folder")
    parser.add_argument("text", type=Path, nargs=2, help="the source and the target")
    parser.add_argument("--out", type=Path, required=True, help="a new folder for the model")
    parser.add_argument("--valid", type=Path, nargs=2, help="for BLEU; or else pairs are held out")
    parser.add_argument("--prefix", type=str.strip, default="", help="what to put before a source")
    parser.add_argument("--languages", nargs=2, help="in the model's codes: eng_Latn deu_Latn")
    parser.add_argument("--lora", action="store_true", help="train a LoRA, and merge it")
    parser.add_argument("--epochs", type=float, default=3)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--learning-rate", type=float, help="1e-4, or 1e-3 with --lora")
    parser.add_argument("--bf16", action="store_true", help="train under bf16 autocast")
    parser.add_argument("--plain", action="store_true", help="train the baseline")  # EAL
    options = parser.parse_args(argv)
    if options.out.exists() and any(options.out.iterdir()):
        parser.error(f"{options.out} is not empty")

    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    try:
        tag = set_languages(tokenizer, *(options.languages or (None, None)))
    except ValueError as error:
        parser.error(f"this model needs --languages SOURCE TARGET: {error}")
    options.prefix = f"{tag} {options.prefix}".strip()
    train = read(options.text[0], options.text[1], options.prefix)
    if options.valid:
        valid = read(options.valid[0], options.valid[1], options.prefix)
    else:
        train, valid = hold_out(train)
    train, valid = short(train, tokenizer), short(valid, tokenizer)

    model = load(options.model)
    before = bleu(model, tokenizer, valid)
    fine_tune(model, tokenizer, train, options)
    print(f"Before: {before}\nAfter:  {bleu(load(str(options.out)), tokenizer, valid)}")


if __name__ == "__main__":
    main()

"""How many translations stay the same after each export, and their BLEU or their speed.

python -m bench.quality.export RUN SOURCE REFERENCE [--to LANG] [--beam N] [--time]
"""

import argparse
import statistics
import sys
import tempfile
import time
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import sentencepiece
import torch

import eal_nmt
from bench.common import table
from eal_nmt.bleu import bleu
from eal_nmt.data.formats.lines import read_lines
from eal_nmt.system.process import keep_freed_memory

LEAST_SAME = 0.99  # the share of greedy translations that an fp32 export must keep
_BATCH, _ROUNDS = 32, 3

# Lines, the tag to start them with and the beam. These use no code of ours, as in the manual.
Translate = Callable[[Sequence[str], str | None, int], list[str]]


def load_hf(folder: Path, size: int = _BATCH, short: bool = False) -> Translate:
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
    model = AutoModelForSeq2SeqLM.from_pretrained(folder, trust_remote_code=True)

    def translate(lines: Sequence[str], tag: str | None, beam: int) -> list[str]:
        texts: list[str] = []
        for start in range(0, len(lines), size):
            batch = [f"{tag} {line}" if tag else line for line in lines[start : start + size]]
            inputs = tokenizer(batch, padding=True, return_tensors="pt")
            limit = {"max_length": 2 * inputs.input_ids.shape[1] + 10} if short else {}
            output = model.generate(**inputs, num_beams=beam, **limit)
            texts += tokenizer.batch_decode(output, skip_special_tokens=True)
        return texts

    return translate


def load_ct2(folder: Path, size: int = _BATCH, short: bool = False) -> Translate:
    import ctranslate2  # type: ignore[import-untyped]

    subwords = sentencepiece.SentencePieceProcessor(str(folder / "subwords.model"))
    translator = ctranslate2.Translator(str(folder), intra_threads=1)

    def translate(lines: Sequence[str], tag: str | None, beam: int) -> list[str]:
        texts = [unicodedata.normalize("NFC", line).strip() for line in lines]
        sources = [([tag] if tag else []) + subwords.encode(text, out_type=str) for text in texts]
        results = translator.translate_batch(
            sources,
            max_batch_size=size,
            beam_size=beam,
            patience=2,
            length_penalty=0.6,
            max_decoding_length=2 * max(map(len, sources)) + 10 if short else 512,
        )
        return [subwords.decode(result.hypotheses[0]) for result in results]

    return translate


LOADERS = {"hf": load_hf, "ct2": load_ct2}


def exports(options: argparse.Namespace) -> Iterator[tuple[str, str, Path, str | None]]:
    """Yield each export's label, format and folder, and the tag that must start its sources."""
    for label, format in ("hf", "hf"), ("ct2", "ct2"), ("ct2 int8", "ct2"):
        with tempfile.TemporaryDirectory() as folder:
            tags = eal_nmt.export_model(options.run, folder, format=format, int8="int8" in label)
            yield label, format, Path(folder), f"<2{options.to}>" if tags else None


def compare(lines: list[str], references: list[str], options: argparse.Namespace) -> int:
    """Print a table, and return 1 if an fp32 export changes too many greedy translations."""
    model = eal_nmt.load(options.run, device="cpu")
    # The other tools neither split lines into sentences nor restore anything.
    ours = model.translate(lines, to=options.to, beam=options.beam, whole_lines=True, restore=False)
    rows, shares = [], {}

    def add_row(label: str, texts: list[str], weights: Path) -> None:
        shares[label] = statistics.fmean(a == b for a, b in zip(ours, texts, strict=True))
        score, size = bleu(texts, references), weights.stat().st_size / 1e6
        rows.append([label, f"{shares[label]:.1%}", f"{score:.2f}", f"{size:.1f} MB"])

    add_row("ours", ours, options.run / "model.safetensors")
    for label, format, folder, tag in exports(options):
        texts = LOADERS[format](folder)(lines, tag, options.beam)
        add_row(label, texts, next(folder.glob("model.*")))
    print(table(["Model", "Same", "BLEU", "Weights"], rows))
    if options.beam == 1 and min(shares["hf"], shares["ct2"]) < LEAST_SAME:
        print(f"an fp32 export keeps under {LEAST_SAME:.0%} of the translations", file=sys.stderr)
        return 1
    return 0


def race(lines: list[str], references: list[str], options: argparse.Namespace) -> int:
    """Time each from lines to lines on one thread. Baselines get sorted lines and short limits."""
    torch.set_num_threads(1)
    keep_freed_memory()
    order = sorted(range(len(lines)), key=lambda number: len(lines[number]))
    lines, references = [lines[n] for n in order], [references[n] for n in order]
    ours = eal_nmt.load(options.run, device="cpu").translate
    contenders = {"`eal translate`": partial(ours, lines, to=options.to, beam=options.beam)}
    for label, format, folder, tag in exports(options):
        for size in (_BATCH, 4 * _BATCH):
            theirs = LOADERS[format](folder, size, short=True)
            contenders[f"{label}, {size} lines at once"] = partial(theirs, lines, tag, options.beam)
    speeds: dict[str, list[float]] = {label: [] for label in contenders}
    scores = {}
    for _ in range(_ROUNDS):
        for label, contender in contenders.items():
            started, texts = time.perf_counter(), contender()
            speeds[label].append(len(lines) / (time.perf_counter() - started))
            scores[label] = f"{bleu(texts, references):.2f}"
    rows = ([label, f"{statistics.median(speeds[label]):,.0f}", scores[label]] for label in scores)
    print(table(["Decoder", "Lines a second", "BLEU"], rows))
    return 0


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("run", "source", "reference"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--to", metavar="LANG", help="the target language, for a run with several")
    parser.add_argument("--beam", type=int, default=1, help="default: 1, which is greedy")
    parser.add_argument("--time", action="store_true", help="race them instead")
    options = parser.parse_args(argv)
    try:
        lines, references = list(read_lines(options.source)), list(read_lines(options.reference))
        if not lines or len(lines) != len(references):
            parser.error(f"the source has {len(lines)} lines and the reference {len(references)}")
        return (race if options.time else compare)(lines, references, options)
    except (eal_nmt.UserError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    sys.exit(main())

"""How many translations stay the same after each export, and their BLEU or their speed.

python -m bench.export RUN SOURCE REFERENCE [--to LANG] [--beam N] [--time]
"""

import argparse
import statistics
import sys
import tempfile
import time
import unicodedata
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import sentencepiece
import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "model"))
import eal_nmt
from eal_nmt.bleu import bleu
from eal_nmt.data.formats.lines import read_lines
from eal_nmt.export import export
from eal_nmt.runs.folder import RunFolder
from eal_nmt.system.errors import UserError
from eal_nmt.system.process import keep_freed_memory
from eal_nmt.translation.translator import SearchSettings, Translator

TARGET = 0.99  # the share of greedy translations that an fp32 export must keep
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


def compare(run: Path, source: Path, reference: Path, to: str | None, beam: int) -> bool:
    """Print a table, and return whether the fp32 exports reach the target."""
    lines, references = list(read_lines(source)), list(read_lines(reference))
    if not lines or len(lines) != len(references):
        raise UserError(f"{source} has {len(lines)} lines and {reference} {len(references)}.")
    language = RunFolder(run).record().language(to)
    translator = Translator(RunFolder(run).load(torch.device("cpu")))
    search = SearchSettings(beam, whole_lines=True)  # as the other tools take them
    ours = translator.translate(lines, language, search, lambda _: None)

    def report(label: str, texts: list[str], weights: Path) -> float:
        differing = [our for our, text in zip(ours, texts, strict=True) if our.text != text]
        same = 1 - len(differing) / len(lines)
        cut = sum("cut" in our.doubts for our in differing)
        score, size = bleu(texts, references), weights.stat().st_size / 1e6
        print(f"| {label} | {same:.1%} | {len(differing)} ({cut}) | {score:.2f} | {size:.1f} MB |")
        return same

    print("| Model | Same | Other lines (at our length limit) | BLEU | Weights |")
    print("|---|--:|--:|--:|--:|")
    report("ours", [our.text for our in ours], RunFolder(run).weights_path)
    reached = True
    for format, int8 in (("hf", False), ("ct2", False), ("ct2", True)):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            tag = f"<2{language}>" if export(run, format, folder, int8=int8) else None
            texts = LOADERS[format](folder)(lines, tag, beam)
            same = report(format + " int8" * int8, texts, next(folder.glob("model.*")))
        reached &= int8 or beam > 1 or same >= TARGET
    return reached


def race(run: Path, source: Path, reference: Path, to: str | None, beam: int) -> bool:
    """Time each from lines to lines on one thread. The rivals get sorted lines and short limits."""
    torch.set_num_threads(1)
    keep_freed_memory()
    pairs = sorted(
        zip(read_lines(source), read_lines(reference), strict=True), key=lambda p: len(p[0])
    )
    lines, references = map(list, zip(*pairs, strict=True))
    model = eal_nmt.load(run, device="cpu")
    language = model.record.language(to)
    contenders = {"`eal translate`": partial(model.translate, lines, to=to, beam=beam)}
    with tempfile.TemporaryDirectory() as name:
        for format, int8 in (("hf", False), ("ct2", False), ("ct2", True)):
            folder = Path(name, f"{format}-{int8}")
            tag = f"<2{language}>" if export(run, format, folder, int8=int8) else None
            for size in (_BATCH, 4 * _BATCH):
                translate = LOADERS[format](folder, size, short=True)
                label = f"{format}{' int8' * int8}, {size} lines at once"
                contenders[label] = partial(translate, lines, tag, beam)
        seconds: dict[str, list[float]] = {label: [] for label in contenders}
        scores = {}
        for _ in range(_ROUNDS):
            for label, contender in contenders.items():
                started, texts = time.perf_counter(), contender()
                seconds[label].append(time.perf_counter() - started)
                scores[label] = bleu(texts, references)
    print("| Decoder | Lines a second | BLEU |\n|---|--:|--:|")
    for label, own in seconds.items():
        print(f"| {label} | {len(lines) / statistics.median(own):,.0f} | {scores[label]:.2f} |")
    return True


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("run", "source", "reference"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--to", metavar="LANG", help="the target language, for a run with several")
    parser.add_argument("--beam", type=int, default=1, help="default: 1, which is greedy")
    parser.add_argument("--time", action="store_true", help="race them instead")
    options = vars(parser.parse_args(arguments))
    try:
        if (race if options.pop("time") else compare)(**options):
            return 0
        print(f"an fp32 export keeps under {TARGET:.0%} of the translations", file=sys.stderr)
    except (UserError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
    return 1


if __name__ == "__main__":
    sys.exit(main())

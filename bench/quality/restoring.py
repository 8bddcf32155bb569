"""Whether numbers, addresses, placeholders and tags come through a translation.

python -m bench.quality.restoring generated RUN test2016.de [--lines 5000]
python -m bench.quality.restoring real RUN SOURCES [REFERENCES]
"""

import argparse
import random
from collections import Counter
from pathlib import Path

import eal_nmt
from bench.quality import marked_lines
from eal_nmt.bleu import bleu
from eal_nmt.data.formats.lines import read_lines
from eal_nmt.system import progress


def report(
    lines: list[str], results: list[eal_nmt.Translation], faults: list[str | None], show: bool
) -> None:
    """Count the lines that are exact, named, and wrong in silence."""
    silent = 0
    for line, result, fault in zip(lines, results, faults, strict=True):
        silent += bool(fault and not result.warnings)
        if show and (fault or result.warnings):
            print(f"{fault} {list(result.warnings)}\n  {line}\n  {result.text}")
    named = sum(bool(result.warnings) for result in results)
    reasons = Counter(key for result in results for key in result.warnings)
    print(
        f"{faults.count(None):,} of {len(lines):,} lines are exact, {named} are named "
        f"{dict(reasons)}, and {silent} are wrong in silence"
    )


def generated(model: eal_nmt.Model, sources: list[str], options: argparse.Namespace) -> None:
    rng = random.Random(options.seed)
    plain = [line for line in sources if not any(map(str.isdecimal, line))]
    lines = [marked_lines.generate(plain, rng) for _ in range(options.lines or 5000)]
    texts = [line.text for line in lines]
    results = model.translations(texts, links=False)
    faults = list(map(marked_lines.fault_of, lines, (result.text for result in results)))
    report(texts, results, faults, options.show)


def real(model: eal_nmt.Model, sources: list[str], options: argparse.Namespace) -> None:
    sources = sources[: options.lines]
    for restore in (True, False) if options.references else (True,):
        results = model.translations(sources, links=False, restore=restore)
        texts = [result.text for result in results]
        faults = list(map(marked_lines.real_fault_of, sources, texts))
        print(f"restore={restore}. Faults: {dict(Counter(filter(None, faults)))}")
        report(sources, results, faults, options.show)
        if options.references:
            print(f"BLEU {bleu(texts, list(read_lines(options.references))[: len(texts)]):.2f}")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=("generated", "real"))
    parser.add_argument("run", type=Path)
    parser.add_argument("sources", type=Path)
    parser.add_argument("references", type=Path, nargs="?")
    parser.add_argument("--lines", type=int, help="how many to generate or read")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--show", action="store_true", help="print each wrong or named line")
    options = parser.parse_args(argv)
    progress.mute(True)
    part = generated if options.part == "generated" else real
    part(eal_nmt.load(options.run), list(read_lines(options.sources)), options)


if __name__ == "__main__":
    main()

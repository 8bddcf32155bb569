"""The EAL paper's Table 3: how well statistical aligners and attention align. It resumes.

python -m bench.table3 SOURCE TARGET GOLD_SOURCE GOLD_TARGET GOLD --gold-base 1 --held-back 37
"""

import random
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from bench.align import ROOT, build_parser

sys.path.insert(0, str(ROOT / "model"))
import eal_nmt
from eal_nmt.alignment.links.aer import Rates, rates
from eal_nmt.alignment.links.gold import Gold, read_gold
from eal_nmt.alignment.links.symmetrize import symmetrize
from eal_nmt.alignment.statistical import estimation
from eal_nmt.alignment.statistical.aligner import METHODS
from eal_nmt.cli.arguments import add_device
from eal_nmt.data.formats.corpus import Files, reading
from eal_nmt.data.formats.lines import as_bytes
from eal_nmt.data.formats.text import as_text
from eal_nmt.data.links import Links, read_links, split_words, to_pharaoh
from eal_nmt.recipes import gather, read_recipe
from eal_nmt.system.files import write_whole
from eal_nmt.system.process import keep_freed_memory

Pairs = list[tuple[Links, Links]]  # each line's forward and reverse links
RUNS: dict[str, tuple[str, dict[str, object]]] = {
    "eal": ("EAL", {}),
    "control": ("γ = 0", {"eal.gamma": 0.0}),
    "paper": ("The paper's EAL", read_recipe("paper-eal")),
    "plain": ("Plain", {"eal.enabled": False}),
    "joint": ("JointAlign, full context", {"eal.enabled": False}),
}


def read_pairs(source: Path, target: Path) -> list[list[str]]:
    with reading() as reader:
        corpus = reader.corpus(Files(source, target))
        return [list(corpus.source), list(corpus.target)]


def read_both_ways(paths: list[Path]) -> Pairs:
    with reading() as reader:
        return list(zip(*(read_links(reader.links(path)) for path in paths), strict=True))


def split(folder: Path, sides: list[list[str]]) -> list[int]:
    """Write valid and test, and return the lines to train on, which hold none of their sources."""
    uses = Counter(sides[0])
    single = [number for number, line in enumerate(sides[0]) if uses[line] == 1]
    size = min(1000, len(single) // 30)
    drawn = random.Random(0).sample(single, 3 * size)
    kept = sorted(set(range(len(sides[0]))) - set(drawn))
    for name, numbers in {"valid": drawn[:size], "test": drawn[size:]}.items():
        for side, lines in zip(("source", "target"), sides, strict=True):
            write_whole(folder / f"{name}.{side}", as_bytes(lines[n] for n in numbers))
    return kept


def add_neighbours(folder: Path, sides: list[list[str]], guides: list[Links]) -> None:
    """Write the training pairs, and then every two of them joined: gold pairs are the longer."""
    firsts = range(0, len(guides) - 1, 2)
    for side, lines in zip(("source", "target"), sides, strict=True):
        joined = (" ".join(lines[n : n + 2]) for n in firsts)
        write_whole(folder / f"long.{side}", as_bytes(chain(lines, joined)))

    def joined_links(first: int) -> Links:
        down, across = (len(split_words(lines[first])) for lines in sides)
        return guides[first] | {(down + i, across + j) for i, j in guides[first + 1]}

    every = chain(guides, map(joined_links, firsts))
    write_whole(folder / "long.links", as_bytes(map(to_pharaoh, every)))


def ibm_links(folder: Path, sides: list[list[str]], method: str, count: int) -> Pairs:
    """Return the links of the first `count` lines."""
    paths = [folder / f"{method}.{way}" for way in ("forward", "reverse")]
    if not paths[1].exists():
        pairs = list(zip(*sides, strict=True))
        trained = estimation.train(pairs, METHODS[method])
        for path in paths:
            found = trained.apply(pairs[:count], path.suffix[1:])
            write_whole(path, as_bytes(to_pharaoh(links) for links, _ in found))
    return read_both_ways(paths)


def eflomal_links(folder: Path, program: str) -> Pairs:
    paths = [folder / f"eflomal.{way}" for way in ("forward", "reverse")]
    if not paths[1].exists():
        files = "-s", "all.source", "-t", "all.target", "-f", "forward", "-r", "reverse"
        subprocess.run([program, "--overwrite", *files], cwd=folder, check=True)
        for path in paths:
            (folder / path.suffix[1:]).replace(path)
    return read_both_ways(paths)


class Scorer:
    """Chooses on the first `held_back` gold pairs, and reports on the others."""

    def __init__(self, gold: list[Gold], held_back: int, short: list[int]) -> None:
        self.gold, self.early = gold, range(held_back)
        self.late = range(held_back, len(gold))
        self.short = [number for number in short if number in self.late]

    def rates(self, links: list[Links], numbers: Sequence[int]) -> Rates:
        return rates([links[n] for n in numbers], [self.gold[n] for n in numbers])

    def row(self, name: str, choices: dict[str, list[Links]], bleu: str = "") -> str:
        early = {choice: self.rates(links, self.early).aer for choice, links in choices.items()}
        print(
            f"{name}:", *(f"{choice} {aer:.1f};" for choice, aer in early.items()), file=sys.stderr
        )
        best = min(early, key=early.__getitem__)
        aer, precision, recall = self.rates(choices[best], self.late)
        short = f"{self.rates(choices[best], self.short).aer:.1f}" if self.short else ""
        return (
            f"| {name} | {best} | {precision:.1f} | {recall:.1f} | {aer:.1f} | {short} | {bleu} |"
        )


def short_pairs(texts: list[list[str]], corpus: list[list[str]]) -> list[int]:
    """Return the gold pairs that are no longer than 99% of the training pairs."""
    own, theirs = (
        np.max([[len(split_words(line)) for line in side] for side in sides], axis=0)
        for sides in (texts, corpus)
    )
    limit = np.percentile(theirs, 99)
    print(f"a short pair has at most {limit:.0f} words a side", file=sys.stderr)
    return np.flatnonzero(own <= limit).tolist()


def statistical_rows(name: str, pairs: Pairs, scorer: Scorer) -> Iterator[str]:
    yield scorer.row(name, {"forward": [forward for forward, _ in pairs]})
    for how in ("grow-diag", "intersection"):
        yield scorer.row(name, {how: [symmetrize(*pair, how) for pair in pairs]})


def neural_rows(
    name: str, model: eal_nmt.Model, texts: list[list[str]], scorer: Scorer
) -> Iterator[str]:
    bleu = f"{model.tests['test'].scores.bleu:.2f}"
    layers = range(1, model.record.settings.model.decoder_layers + 1)

    def row(reading: str, among: Iterable[int | str]) -> str:
        choices = {
            f"{reading}, layer {layer}": model.align(*texts, reading=reading, layer=layer)
            for layer in among
        }
        return scorer.row(name, choices, bleu)

    if model.record.guided:
        yield row("joint", [model.record.settings.joint.layer])
        return
    default = model.align(*texts)
    yield scorer.row(name, {"the default reading": default}, bleu)
    for how in ("combined", "transposed", "plain", "shift"):
        yield row(how, [*layers, "average"])


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("--updates", type=int, default=1500, help="of each neural row")
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=["eal", "control"])
    parser.add_argument("--config", type=Path, help="other settings than tiny's")
    parser.add_argument("--out", type=Path, default=ROOT / "build/table3", help="keeps the runs")
    add_device(parser)
    options = parser.parse_args()
    if not options.eflomal or options.held_back < 1:
        parser.error("the table needs eflomal installed, and --held-back pairs to choose layers on")
    keep_freed_memory()  # as `eal` does
    folder = options.out
    folder.mkdir(parents=True, exist_ok=True)
    corpus = read_pairs(options.source, options.target)
    texts = read_pairs(options.gold_source, options.gold_target)
    # Statistical aligners learn from the text that they align. The neural models never see it.
    everything, count = [own + rest for own, rest in zip(texts, corpus, strict=True)], len(texts[0])
    for side, lines in zip(("source", "target"), everything, strict=True):
        path = folder / f"all.{side}"
        if path.exists() and path.read_bytes() != as_bytes(lines):
            parser.error(f"{folder} holds the work on another text: choose another --out")
        write_whole(path, as_bytes(lines))
    kept = split(folder, corpus)

    eflomal = eflomal_links(folder, options.eflomal)
    guides = [symmetrize(*eflomal[count + n], "grow-diag") for n in kept]
    add_neighbours(folder, [[lines[n] for n in kept] for lines in corpus], guides)
    eflomal = eflomal[:count]
    found = [forward for forward, _ in eflomal]
    with reading() as reader:
        scored = as_text(str(options.gold_source), texts[0])
        gold = list(read_gold(reader.links(options.gold), scored, found, options.gold_base, None))
    scorer = Scorer(gold, options.held_back, short_pairs(texts, corpus))
    rows = [
        f"| Model | Links | Precision | Recall | AER | AER, {len(scorer.short)} short | BLEU |",
        "|---|---" + "|--:" * 5 + "|",
    ]
    for name, method in (("IBM Model 1", "ibm1"), ("Diagonal", "diagonal")):
        rows += statistical_rows(name, ibm_links(folder, everything, method, count), scorer)
    rows += statistical_rows("eflomal", eflomal, scorer)

    training, valid, test = (
        eal_nmt.Files(folder / f"{name}.source", folder / f"{name}.target")
        for name in ("long", "valid", "test")
    )
    shared = gather(None, None, options.config, {}).expanded()
    shared["train.max_updates"] = options.updates
    for run in options.runs:
        name, settings = RUNS[run]
        model = eal_nmt.train(
            training._replace(links=folder / "long.links") if run == "joint" else training,
            folder / run, valid=valid, test=test, device=options.device,
            preset="tiny", settings=shared | settings,
        )  # fmt: skip
        rows += neural_rows(name, model, texts, scorer)
    print("\n".join(rows))


if __name__ == "__main__":
    main()

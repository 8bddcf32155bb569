"""What each part of `eal translate` gives, on Multi30k's validation set from German to English.

python -m bench.decoding DATA RUN [--second RUN] [--reverse RUN]

DATA holds train and val in .de and .en.
"""

import argparse
import random
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "model"))
import eal_nmt
from eal_nmt.bleu import bleu, paired_bootstrap
from eal_nmt.data.formats.lines import as_bytes, read_lines
from eal_nmt.data.links import Links, split_words
from eal_nmt.data.words import bare
from eal_nmt.system import progress
from eal_nmt.translation.translator import SearchSettings

PARTS = ("restoring", "glossary", "rescoring", "ensemble", "channel")
KINDS = ("number", "URL", "placeholder")
TERMS, RARE = 100, 5


def invent(kind: str, draw: random.Random) -> str:
    name = "".join(draw.choices("abcdefghijklmnopqrstuvwxyz", k=draw.randint(4, 8)))
    number = draw.randrange(101, 10 ** draw.randint(3, 5))
    forms = {
        "number": [f"{number}", f"{number}", f"{number},{draw.randint(1, 9)}"],
        "URL": [f"https://{name}.org/p?id={number}", f"www.{name}.de"],
        "placeholder": [f"{{{name}}}", f"%({name})s", "{0}"],
    }
    return draw.choice(forms[kind])


def has(text: str, item: str) -> bool:
    """A check that owes nothing to the product's. A decimal comma may become a point."""
    form = re.sub(r"(?<=\d),", "[.,]", re.escape(item))
    return re.search(rf"(?<!\w){form}(?!\w)", text, re.IGNORECASE) is not None


class Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.run = options, options.run
        self.sources, self.references = self.read("val.de"), self.read("val.en")
        self.default = self.translate(self.sources)

    def read(self, name: str) -> list[str]:
        return list(read_lines(self.options.data / name))

    def translate(self, lines: list[str], runs: Any = None, **options: Any) -> list[str]:
        with tempfile.TemporaryDirectory() as folder:
            source, out = Path(folder, "source"), Path(folder, "out")
            source.write_bytes(as_bytes(lines))
            eal_nmt.translate(runs or self.run, source, out, **options)
            return list(read_lines(out))

    def gain(self, label: str, texts: list[str]) -> str:
        own, base = (bleu(lines, self.references) for lines in (texts, self.default))
        p = paired_bootstrap(self.default, texts, self.references, "13a")
        return f"{label}: BLEU {own:.2f}, {own - base:+.2f} over the default (p = {p:.3f})"

    def nouns(self) -> Iterator[list[tuple[int, int]]]:
        """Yield each validation pair's capitalised words that have one link, with that word."""
        with tempfile.TemporaryDirectory() as folder:
            files = Path(folder, "de"), Path(folder, "en")
            for path in files:
                lines = self.read(f"val.{path.name}") + self.read(f"train.{path.name}")
                path.write_bytes(as_bytes(lines))
            found: list[Links] = eal_nmt.train_aligner(files).align(self.sources, self.references)
        for source, links in zip(self.sources, found, strict=True):
            words, sources, targets = (
                split_words(source),
                *map(Counter, [*zip(*links, strict=True)] or [(), ()]),
            )
            alone = sorted((i, j) for i, j in links if sources[i] == targets[j] == 1)
            yield [(i, j) for i, j in alone if i and bare(words[i]).istitle()]

    def restoring(self) -> Iterator[str]:
        """Put an item after a noun, and after its translation in the reference."""
        yield self.gain(
            "Unchanged lines, --no-restore", self.translate(self.sources, restore=False)
        )
        nouns, draw = list(self.nouns()), random.Random(0)
        for offset, kind in enumerate(KINDS):
            items, sides = [], list[list[str]]()
            for number in range(offset, len(nouns), len(KINDS)):
                if nouns[number]:
                    items.append(invent(kind, draw))
                    pair, link = (
                        (self.sources[number], self.references[number]),
                        draw.choice(nouns[number]),
                    )
                    sides.append([_after(*own, items[-1]) for own in zip(pair, link, strict=True)])
            sources, references = map(list, zip(*sides, strict=True))
            for restore in (False, True):
                texts = self.translate(sources, restore=restore)
                kept = sum(map(has, texts, items)) / len(items)
                label = f"{len(items)} lines with a {kind}{', --no-restore' * (not restore)}"
                yield f"{label}: {kept:.1%} come through, BLEU {bleu(texts, references):.2f}"

    def glossary(self) -> Iterator[str]:
        """The terms are the references' own words, as a translator's glossary would have them."""
        seen = Counter(bare(word) for line in self.read("train.de") for word in split_words(line))
        terms: dict[str, str] = {}
        for source, target, links in zip(self.sources, self.references, self.nouns(), strict=True):
            for i, j in links:
                noun, term = bare(split_words(source)[i]), bare(split_words(target)[j])
                if seen[noun] <= RARE and noun.isalpha() and term.isalpha():
                    terms.setdefault(noun, term)
        terms = dict(random.Random(0).sample(sorted(terms.items()), min(TERMS, len(terms))))
        asked = [
            (n, t) for n, line in enumerate(self.sources) for s, t in terms.items() if has(line, s)
        ]
        texts = self.translate(self.sources, glossary=terms)
        before, after = (
            sum(has(own[n], t) for n, t in asked) / len(asked) for own in (self.default, texts)
        )
        yield self.gain(
            f"{len(terms)} terms, {len(asked)} uses, from {before:.1%} to {after:.1%}", texts
        )

    def rescoring(self) -> Iterator[str]:
        model = eal_nmt.load(self.run)
        subwords, search = model.translator.subwords, SearchSettings(length_penalty=1.0)
        parts = subwords.encode(self.sources)
        best = [own[0] for own in model.translator._search(parts, [], None, search)]
        texts = [subwords.decode(own.ids) for own in best]
        rows = zip(model.rescore(self.sources, texts), best, subwords.encode(texts), strict=True)
        gaps = [abs(row.mean - own.score) for row, own, ids in rows if ids == own.ids]
        yield f"rescore: {len(gaps):,} lines in the search's subwords, off by {max(gaps):.0e}"

    def ensemble(self) -> Iterator[str]:
        if second := self.options.second:
            yield self.gain("The second run", self.translate(self.sources, second))
            yield self.gain("Both", self.translate(self.sources, [self.run, second]))

    def channel(self) -> Iterator[str]:
        for weight in self.options.weights if self.options.reverse else ():
            options = {"reverse_model": self.options.reverse, "reverse_weight": weight}
            yield self.gain(f"Reverse weight {weight}", self.translate(self.sources, **options))


def _after(line: str, place: int, item: str) -> str:
    words = split_words(line)
    words[place] = words[place].replace(bare(words[place]), f"{bare(words[place])} {item}", 1)
    return " ".join(words)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "run", "--second", "--reverse"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--weights", type=float, nargs="+", default=[0.25, 0.5, 1.0])
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args(argv)
    progress.mute(True)
    bench = Bench(options)
    print(f"The default: BLEU {bleu(bench.default, bench.references):.2f}")
    for part in options.parts:
        for line in getattr(bench, part)():
            print(line, flush=True)


if __name__ == "__main__":
    main()

"""Whether numbers, addresses, placeholders, tags and terms come through a translation.

python -m bench.quality.restoring generated RUN val.de [--lines 5000]
python -m bench.quality.restoring real RUN SOURCES [REFERENCES]
python -m bench.quality.restoring phrases RUN val.de val.en --train train.de train.en

`placed` and `glossary` are called as `phrases` is. The three find German nouns by their capitals.
"""

import argparse
import random
import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import eal_nmt
from bench.common import write_lines
from bench.quality import marked_lines
from eal_nmt.bleu import bleu
from eal_nmt.data.formats.lines import read_lines
from eal_nmt.system import progress
from eal_nmt.translation.results import Translation

_WORD = re.compile(r"\w+|\S")
_NOUN_PHRASE = re.compile(
    r"\b(?:[Ee]in(?:e[mnrs]?)?|[Dd](?:e[mnr]|ie|as)) (?:[a-zäöüß]+e[mnrs]? )*[A-ZÄÖÜ]\w+(?![\w-])"
)
_TERMS, _RARE = 100, 5


class Bench:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments, self.model = arguments, eal_nmt.load(arguments.run)
        self.rng = random.Random(arguments.seed)
        self.sources = list(read_lines(arguments.sources))
        self.references = list(read_lines(arguments.references)) if arguments.references else []

    def translate(self, lines: list[str], **options: object) -> list[Translation]:
        return self.model.translations(lines, links=False, **options)

    def promise(
        self, lines: list[str], results: list[Translation], faults: list[str | None]
    ) -> str:
        """Count the lines that are exact, named, and wrong in silence."""
        rows = list(zip(lines, results, faults, strict=True))
        for line, result, fault in rows if self.arguments.show else ():
            if fault or result.warnings:
                print(f"{fault} {list(result.warnings)}\n  {line}\n  {result.text}")
        silent = sum(bool(fault and not result.warnings) for _, result, fault in rows)
        named = sum(bool(result.warnings) for result in results)
        reasons = Counter(key for result in results for key in result.warnings)
        return (
            f"{faults.count(None):,} of {len(lines):,} lines are exact, {named} are named "
            f"{dict(reasons)}, and {silent} are wrong in silence"
        )

    def generated(self) -> Iterator[str]:
        plain = [line for line in self.sources if not any(map(str.isdecimal, line))]
        lines = [
            marked_lines.generate(plain, self.rng) for _ in range(self.arguments.lines or 5000)
        ]
        texts = [line.text for line in lines]
        results = self.translate(texts)
        faults = [marked_lines.fault_of(*pair) for pair in zip(lines, _texts(results), strict=True)]
        yield self.promise(texts, results, faults)

    def real(self) -> Iterator[str]:
        sources = self.sources[: self.arguments.lines]
        for restore in (True, False):
            results = self.translate(sources, restore=restore)
            faults = list(map(marked_lines.real_fault_of, sources, _texts(results)))
            report = f"restore={restore}: {self.promise(sources, results, faults)}. "
            report += f"Faults: {dict(Counter(filter(None, faults)))}"
            if not self.references:
                yield report
                return
            yield f"{report}. BLEU {bleu(_texts(results), self.references[: len(sources)]):.2f}"

    def phrases(self) -> Iterator[str]:
        """A statistical aligner, which knows nothing of the run, says which words are right."""
        matches = [(n, [*_NOUN_PHRASE.finditer(line)]) for n, line in enumerate(self.sources)]
        chosen = {n: self.rng.choice(all_) for n, all_ in matches[: self.arguments.lines] if all_}
        sources = [self.sources[n] for n in chosen]
        tagged = [
            f"{m.string[: m.start()]}<b>{m[0]}</b>{m.string[m.end() :]}" for m in chosen.values()
        ]
        plain, texts = _texts(self.translate(sources)), _texts(self.translate(tagged))
        bare = [text.replace("<b>", "").replace("</b>", "") for text in texts]
        references = [self.references[n] for n in chosen]
        same = sum(a == b for a, b in zip(plain, bare, strict=True))
        yield f"{same} of {len(plain)} translations are the plain line's"
        yield f"BLEU {bleu(bare, references):.2f}, plain lines {bleu(plain, references):.2f}"
        right = exact = 0
        for source, text, links in zip(tagged, texts, self.links(sources, bare), strict=True):
            rows, columns = _tagged_words(source), _tagged_words(text)
            linked = [j for i, j in links if i in rows]
            is_right = bool(linked) and all((i in rows) == (j in columns) for i, j in links)
            right += is_right
            exact += is_right and columns == range(min(linked), max(linked) + 1)
            if self.arguments.show and not is_right:
                print(f"  {source}\n  {text}")
        yield f"no link crosses the tags: {right / len(texts):.1%}"
        yield f"they hold just the linked words: {exact / len(texts):.1%}"

    def placed(self) -> Iterator[str]:
        """Put an item after a noun, and after its translation in the reference."""
        for offset, kind in enumerate(("number", "address", "placeholder")):
            sources, references = [], []
            for n in range(offset, len(self.sources[: self.arguments.lines]), 3):
                if self.nouns[n]:
                    item = marked_lines.fill(self.rng.choice(marked_lines.KINDS[kind]), self.rng)
                    noun, translation = self.rng.choice(self.nouns[n])
                    sources.append(_after(noun, item))
                    references.append(_after(translation, item))
            scores = [
                bleu(_texts(self.translate(sources, restore=r)), references) for r in (True, False)
            ]
            yield f"{len(sources)} with a {kind}: BLEU {scores[0]:.2f}, raw {scores[1]:.2f}"

    def glossary(self) -> Iterator[str]:
        """The terms are the references' own words for rare nouns, as a translator's would be."""
        seen = Counter(
            w for line in read_lines(self.arguments.train[0]) for w in _WORD.findall(line)
        )
        rare = {
            a[0]: b[0]
            for line in self.nouns
            for a, b in line
            if seen[a[0]] <= _RARE and b[0].isalpha()
        }
        terms = dict(self.rng.sample(sorted(rare.items()), min(_TERMS, len(rare))))
        uses = [
            (n, terms[w])
            for n, line in enumerate(self.sources)
            for w in _WORD.findall(line)
            if w in terms
        ]
        for label, glossary in (("no glossary", None), (f"{len(terms)} terms", terms)):
            texts = _texts(self.translate(self.sources, glossary=glossary))
            used = sum(term.lower() in _WORD.findall(texts[n].lower()) for n, term in uses)
            yield f"{label}: {used} of {len(uses)} uses, BLEU {bleu(texts, self.references):.2f}"

    def links(self, sources: list[str], targets: list[str]) -> list[set[tuple[int, int]]]:
        with tempfile.TemporaryDirectory() as folder:
            words = [
                [" ".join(_WORD.findall(line)) for line in side] for side in (sources, targets)
            ]
            files = [
                write_lines(
                    Path(folder, name),
                    side + [" ".join(_WORD.findall(x)) for x in read_lines(train)],
                )
                for name, side, train in zip("st", words, self.arguments.train, strict=True)
            ]
            return eal_nmt.train_aligner((files[0], files[1])).align(*words)

    @cached_property
    def nouns(self) -> list[list[tuple[re.Match[str], re.Match[str]]]]:
        """Each pair's capitalised words that have one link, with the word at its other end."""
        nouns = []
        for *pair, links in zip(
            self.sources, self.references, self.links(self.sources, self.references), strict=True
        ):
            source, target = ([*_WORD.finditer(side)] for side in pair)
            rows, columns = Counter(i for i, _ in links), Counter(j for _, j in links)
            alone = sorted((i, j) for i, j in links if rows[i] == columns[j] == 1)
            nouns.append([(source[i], target[j]) for i, j in alone if i and source[i][0].istitle()])
        return nouns


def _texts(results: list[Translation]) -> list[str]:
    return [result.text for result in results]


def _tagged_words(line: str) -> range:
    before, inside = line.partition("</b>")[0].split("<b>")
    return range(len(_WORD.findall(before)), len(_WORD.findall(before + inside)))


def _after(word: re.Match[str], item: str) -> str:
    return f"{word.string[: word.end()]} {item}{word.string[word.end() :]}"


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=("generated", "real", "phrases", "placed", "glossary"))
    parser.add_argument("run", type=Path)
    parser.add_argument("sources", type=Path)
    parser.add_argument("references", type=Path, nargs="?")
    parser.add_argument(
        "--train", type=Path, nargs=2, help="the text that the judge aligner learns"
    )
    parser.add_argument("--lines", type=int, help="how many to generate or read")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--show", action="store_true", help="print each wrong or named line")
    arguments = parser.parse_args(argv)
    if arguments.part not in ("generated", "real") and not (
        arguments.references and arguments.train
    ):
        parser.error(f"{arguments.part} needs references and --train")
    progress.mute(True)
    for line in getattr(Bench(arguments), arguments.part)():
        print(line, flush=True)


if __name__ == "__main__":
    main()

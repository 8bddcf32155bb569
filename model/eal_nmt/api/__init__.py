"""One call for each command. `eal_nmt` itself offers them, and docs/python.md lists them."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from eal_nmt.alignment.links.gold import GoldFiles
from eal_nmt.data.formats.corpus import Corpus, Files, as_files
from eal_nmt.system import files
from eal_nmt.system.errors import UserError
from eal_nmt.system.files import AnyPath

Corpora = Corpus | list[Corpus] | None
Gold = Files | Sequence[AnyPath]  # a corpus, and then its links


def as_list(corpora: Corpora) -> list[Files]:
    if corpora is None:
        return []
    return list(map(as_files, corpora if isinstance(corpora, list) else [corpora]))


def as_gold(
    gold: Gold | None, base: int | None, reverse: bool | None, to: str | None
) -> GoldFiles | None:
    if gold is None:
        if (base, reverse) != (None, None):
            raise UserError("--gold-base and --gold-reversed go with --gold.")
        return None
    if not isinstance(gold, Files):
        if not isinstance(gold, tuple | list) or len(gold) not in (2, 3):
            raise UserError("the gold is a corpus and its links: SRC TGT LINKS, or FILE LINKS.")
        gold = Files(*gold[:-1])._replace(links=gold[-1])
    return GoldFiles(gold._replace(language=to or gold.language), base, reverse)


def as_lines(lines: Iterable[str]) -> list[str]:
    if isinstance(lines, str):
        raise TypeError("give a list of sentences, not one string: [sentence].")
    if not isinstance(lines, Iterable):
        raise UserError(f"give a list of sentences, not a {type(lines).__name__}.")
    lines = list(lines)
    for number, line in enumerate(lines, 1):
        if not isinstance(line, str):
            raise UserError(f"sentence {number} is a {type(line).__name__}, not a string.")
    # What `readlines` returns would otherwise keep its line end as part of the last word.
    return [line.rstrip("\r\n") for line in lines]


def as_path(name: AnyPath | None) -> Path | None:
    return None if name is None else files.as_path(name)

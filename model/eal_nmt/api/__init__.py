"""One call for each command. `eal_nmt` itself offers them, and docs/python.md lists them."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from eal_nmt.alignment.links.gold import GoldFiles
from eal_nmt.data.formats.corpus import AnyPath, Corpus, Files, as_files, paths_of
from eal_nmt.data.formats.lines import require_no_input
from eal_nmt.settings import Rule
from eal_nmt.system.errors import UserError
from eal_nmt.system.files import require_unprotected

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


def as_lines(lines: Sequence[str]) -> list[str]:
    if isinstance(lines, str):
        raise TypeError("give a list of sentences, not one string: [sentence].")
    # What `readlines` returns would otherwise keep its line end as part of the last word.
    return [line.rstrip("\r\n") for line in lines]


def as_path(name: AnyPath | None) -> Path | None:
    return None if name is None else Path(name)


def require(rule: Rule, **arguments: object) -> None:
    for name, value in arguments.items():
        if not rule.holds(value):
            raise UserError(f"{name} must be {rule.words}, not {value!r}.")


def checked_output(
    out: AnyPath, inputs: Iterable[AnyPath | None], suffixes: Collection[str] = ()
) -> Path:
    """Return the file to write, once it is clear that writing it loses nothing."""
    path = Path(out)
    if suffixes and path.suffix.lower() not in suffixes:
        raise UserError(f"--out must end in {' or '.join(suffixes)}, not {path}.")
    require_no_input(path, paths_of(inputs))
    if path.exists():
        from eal_nmt.runs.folder import require_no_stored_file

        require_unprotected(path)
        require_no_stored_file(path)
    return path.resolve()

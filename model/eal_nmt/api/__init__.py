"""One call for each command. `eal_nmt` itself offers them, and docs/python.md lists them."""

from collections.abc import Collection, Iterable
from pathlib import Path

from eal_nmt.data.corpus import AnyPath, Corpus, Files, as_files, paths_of
from eal_nmt.data.lines import require_no_input
from eal_nmt.settings import Rule
from eal_nmt.system.errors import UserError
from eal_nmt.system.files import require_unprotected

Corpora = Corpus | list[Corpus] | None


def as_list(corpora: Corpora) -> list[Files]:
    if corpora is None:
        return []
    return list(map(as_files, corpora if isinstance(corpora, list) else [corpora]))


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

"""The translations and scores of test sets, in a run's folder."""

from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from eal_nmt.bleu import Scores
from eal_nmt.data.formats.lines import as_bytes
from eal_nmt.data.holdout import HeldOut
from eal_nmt.data.overlap import Overlap
from eal_nmt.runs.folder import RunFolder
from eal_nmt.runs.storage import fingerprint, read_json, write_json
from eal_nmt.system.errors import UserError
from eal_nmt.system.files import write_whole

UNRESTORED = (
    "BLEU and chrF are of the model's bare output, as from `eal translate --no-restore`. By "
    "default that command also restores numbers, placeholders and tags."
)


class Tested(NamedTuple):
    scores: Scores
    overlap: Overlap  # with the training text
    translations: Path

    def __str__(self) -> str:
        return f"{self.scores}\noverlap with the training text: {self.overlap}"


def store(run: RunFolder, held: HeldOut, texts: list[str], scores: Scores, seen: Overlap) -> Tested:
    """Replace only the same set's results. Another set's stay, and this one's get a number."""
    key = fingerprint(held.sources, held.references, held.language)
    first = run.path / f"test{held.name}.json"
    paths = (first.with_stem(f"{first.stem}-{n}") if n > 1 else first for n in count(1))
    path = next(path for path in paths if _may_write(path, key))
    content = scores._asdict() | {"update": run.weights_update(), "overlap": seen._asdict()}
    write_json(path, content | {"set": key})
    write_whole(path.with_suffix(".hyp"), as_bytes(texts))
    return Tested(scores, seen, path.with_suffix(".hyp"))


def stored_scores(run: RunFolder) -> dict[str, dict[str, Any]]:
    def checked(content: dict[str, Any]) -> dict[str, Any]:
        figures = {name: float(content[name]) for name in ("bleu", "chrf")}
        return content | figures | {name: content[name] for name in ("update", "signature")}

    paths = (path for path in run.path.glob("test*.json") if path.with_suffix(".hyp").exists())
    return {path.stem: read_json(path, checked) for path in sorted(paths, key=lambda p: p.stem)}


def _may_write(path: Path, key: str) -> bool:
    try:
        return read_json(path, lambda content: content["set"] == key)
    except UserError:
        return not (path.exists() or path.with_suffix(".hyp").exists())

"""The heuristics that join the links of two directions (Koehn, Och and Marcu, 2003)."""

from collections.abc import Iterator
from pathlib import Path

from eal_nmt.data import links as pharaoh
from eal_nmt.data.links import Links, fits_clearly_better, swapped
from eal_nmt.data.text import name_of, read_parallel
from eal_nmt.system.errors import UserError

HEURISTICS = ("intersection", "union", "grow-diag", "grow-diag-final", "grow-diag-final-and")
_NEIGHBOURS = [(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j]
_LINES_TO_CHECK = 2000


def symmetrize(forward: Links, reverse: Links, how: str) -> Links:
    """Join two sets of source-target links."""
    if how == "union":
        return forward | reverse
    links = forward & reverse
    if how == "intersection":
        return links
    sources, targets = {source for source, _ in links}, {target for _, target in links}

    def add(source: int, target: int) -> None:
        links.add((source, target))
        sources.add(source)
        targets.add(target)

    candidates, size = sorted(forward ^ reverse), -1
    while size < len(links):
        size = len(links)
        for source, target in candidates:
            if (source not in sources or target not in targets) and any(
                (source + i, target + j) in links for i, j in _NEIGHBOURS
            ):
                add(source, target)
    if how != "grow-diag":
        free_words = 2 if how == "grow-diag-final-and" else 1
        for source, target in [*sorted(forward), *sorted(reverse)]:
            if (source not in sources) + (target not in targets) >= free_words:
                add(source, target)
    return links


def symmetrize_files(
    forward_path: Path, reverse_path: Path, how: str, swap: bool | None = None
) -> Iterator[Links]:
    """Join two files. `swap` says whether the second is target-source; None refuses if in doubt."""
    paths = forward_path, reverse_path
    texts = read_parallel(*paths)

    def parsed(side: int, stop: int | None = None) -> Iterator[Links]:
        return (pharaoh.parse(line, paths[side], n) for n, line in enumerate(texts[side][:stop], 1))

    first, second = (list(parsed(side, _LINES_TO_CHECK)) for side in (0, 1))
    for lines, path in zip((first, second), paths, strict=True):
        pharaoh.require_counted_from_zero(lines, path)
    if swap is None and fits_clearly_better(first, second, map(swapped, second)):
        raise UserError(
            f"{name_of(reverse_path)} agrees better with {name_of(forward_path)} when it is read "
            "as target-source. Give --swap-reverse if it is, or --no-swap-reverse if it is not."
        )
    for forward, reverse in zip(parsed(0), parsed(1), strict=True):
        yield symmetrize(forward, swapped(reverse) if swap else reverse, how)

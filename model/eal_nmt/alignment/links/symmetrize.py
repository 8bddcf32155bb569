"""The heuristics that join the links of two directions (Koehn, Och and Marcu, 2003)."""

import heapq
from collections.abc import Iterator
from itertools import chain, islice

from eal_nmt.data.formats.text import Text, parallel
from eal_nmt.data.links import LINES_TO_CHECK, Link, Links, fits_clearly_better, read_links, swapped
from eal_nmt.system.errors import UserError

HEURISTICS = ("intersection", "union", "grow-diag", "grow-diag-final", "grow-diag-final-and")
_NEIGHBOURS = [(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j]


def symmetrize(forward: Links, reverse: Links, heuristic: str) -> Links:
    """Join two sets of source-target links, or take one."""
    if heuristic in ("forward", "reverse"):
        return forward if heuristic == "forward" else reverse
    if heuristic == "union":
        return forward | reverse
    links = forward & reverse
    if heuristic == "intersection":
        return links
    sources, targets = {source for source, _ in links}, {target for _, target in links}

    def add(source: int, target: int) -> None:
        links.add((source, target))
        sources.add(source)
        targets.add(target)

    def neighbours(link: Link, among: Links) -> Links:
        return among.intersection((link[0] + i, link[1] + j) for i, j in _NEIGHBOURS)

    # As if sweeping the candidates in order again and again, but visiting only those beside a link.
    candidates = forward ^ reverse
    due = sorted((0, link) for link in candidates if neighbours(link, links))
    while due:
        sweep, link = heapq.heappop(due)
        if link[0] not in sources or link[1] not in targets:
            add(*link)
            for other in neighbours(link, candidates):
                heapq.heappush(due, (sweep + 1 if other < link else sweep, other))
    if heuristic != "grow-diag":
        enough = all if heuristic == "grow-diag-final-and" else any
        for source, target in [*sorted(forward), *sorted(reverse)]:
            if enough((source not in sources, target not in targets)):
                add(source, target)
    return links


def symmetrize_texts(
    forward: Text, reverse: Text, heuristic: str, swap: bool | None
) -> Iterator[Links]:
    """`swap` says whether the second is target-source. None refuses if that is in doubt."""
    forward, reverse = parallel(forward, reverse)
    first, second = (list(islice(read_links(text), LINES_TO_CHECK)) for text in (forward, reverse))
    if swap is None and fits_clearly_better(first, second, map(swapped, second)):
        raise UserError(
            f"{reverse.name} agrees better with {forward.name} when it is read as target-source. "
            "Give --swap-reverse if it is, or --no-swap-reverse if it is not."
        )
    for _ in chain(read_links(forward), read_links(reverse)):
        pass  # Check both files whole, so that a fault in a late line leaves no partial output.
    for first_links, second_links in zip(read_links(forward), read_links(reverse), strict=True):
        yield symmetrize(first_links, swapped(second_links) if swap else second_links, heuristic)

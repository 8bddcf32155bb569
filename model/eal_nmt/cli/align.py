"""Link the words of parallel text, as one line of `source-target` links for each pair."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path

from eal_nmt.alignment.symmetrize import HEURISTICS, symmetrize
from eal_nmt.cli.arguments import add_pairs, add_reading
from eal_nmt.data.links import Links, swapped, to_pharaoh
from eal_nmt.data.text import (
    name_of,
    read_lines,
    read_parallel,
    require_one_stdin,
    require_parallel,
)
from eal_nmt.system.errors import UserError
from eal_nmt.system.progress import Progress


def add_arguments(parser: ArgumentParser) -> None:
    add_pairs(parser)
    kind = parser.add_mutually_exclusive_group(required=True)
    kind.add_argument(
        "--method", choices=("ibm1", "diagonal"),
        help="IBM Model 1, or the more accurate Model 2 with a prior for the diagonal",
    )  # fmt: skip
    kind.add_argument("--model", type=Path, metavar="RUN", help="a run that translates SRC to TGT")
    parser.add_argument(
        "--symmetrize", choices=(*HEURISTICS, "forward", "reverse"), metavar="HOW",
        help=f"{', '.join(HEURISTICS)}, or only forward or reverse "
        "(default: grow-diag, or forward with a single model)",
    )  # fmt: skip
    parser.add_argument(
        "--reverse-model", type=Path, metavar="RUN", help="a run that translates TGT to SRC"
    )
    parser.add_argument(
        "--from", dest="source_language", metavar="LANG",
        help="SRC's language, for a reverse model with several",
    )  # fmt: skip
    add_reading(parser)


def run(options: Namespace) -> None:
    one_way = options.model is not None and options.reverse_model is None
    how = options.symmetrize or ("forward" if one_way else "grow-diag")
    if one_way and (how != "forward" or options.source_language):
        flag = "--from" if how == "forward" else f"--symmetrize {how}"
        raise UserError(f"{flag} needs a run for the other direction. Give --reverse-model.")
    if options.method and any((
        options.reverse_model, options.source_language, options.to, options.reading, options.layer
    )):  # fmt: skip
        raise UserError("--reverse-model, --from, --to, --reading and --layer go with --model.")
    lines, pairs = (_by_method if options.method else _by_model)(options)
    with Progress("writing links", lines) as progress:
        for pair in pairs:
            links = symmetrize(*pair, how) if how in HEURISTICS else pair[how == "reverse"]
            print(to_pharaoh(links))
            progress.advance()


def _by_method(options: Namespace) -> tuple[int, Iterator[tuple[Links, Links]]]:
    from eal_nmt.alignment import ibm

    paths = options.source, options.target
    require_one_stdin(paths)
    source, target = (ibm.encode(read_lines(path), name_of(path)) for path in paths)
    lines = len(source.offsets) - 1
    require_parallel(name_of(paths[0]), lines, name_of(paths[1]), len(target.offsets) - 1)
    ibm.train(source, target, ibm.METHODS[options.method])
    return lines, ibm.picked_links(source, target)


def _by_model(options: Namespace) -> tuple[int, Iterator[tuple[Links, Links]]]:
    from eal_nmt.api import load

    sources, targets = read_parallel(options.source, options.target)
    reading = options.reading, options.layer
    model = load(options.model, device=options.device)
    forward = model.aligned(sources, targets, model.record.language(options.to), *reading)
    if options.reverse_model is None:
        return len(sources), ((found.links, set()) for found in forward)
    model = load(options.reverse_model, device=options.device)
    language = model.record.language(options.source_language, "--from")
    both = zip(forward, model.aligned(targets, sources, language, *reading), strict=True)
    return len(sources), ((there.links, swapped(back.links)) for there, back in both)

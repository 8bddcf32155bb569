"""Draw one sentence pair's attention or links, with gold links marked, as SVG or PNG."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from eal_nmt.alignment.aer import read_gold, read_links
from eal_nmt.cli.arguments import add_gold, add_pairs, add_reading, positive
from eal_nmt.data.links import require_inside, split_words
from eal_nmt.data.text import name_of, read_parallel, require_one_stdin, require_parallel
from eal_nmt.system.errors import UserError
from eal_nmt.system.files import write_whole
from eal_nmt.system.progress import counted


def add_arguments(parser: ArgumentParser) -> None:
    add_pairs(parser)
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="FILE", help="a name in .svg or .png")
    add("--line", type=positive, default=1, metavar="N", help="the pair, from 1 (default: 1)")
    kind = parser.add_mutually_exclusive_group(required=True)
    kind.add_argument("--model", type=Path, metavar="RUN", help="draw this run's attention")
    kind.add_argument("--links", type=Path, metavar="FILE", help="draw these links")
    add("--gold", type=Path, metavar="FILE", help="gold links, in any form that `eal aer` reads")
    add_gold(parser)
    add_reading(parser)


def run(options: Namespace) -> None:
    kind, index = options.out.suffix.lower()[1:], options.line - 1
    if kind not in ("svg", "png"):
        raise UserError(f"--out must end in .svg or .png, not {options.out}.")
    if options.links and any((options.to, options.reading, options.layer)):
        raise UserError("--to, --reading and --layer go with --model.")
    require_one_stdin([options.source, options.target, options.links, options.gold])
    sources, targets = read_parallel(options.source, options.target)
    name = name_of(options.source)
    if index >= len(sources):
        raise UserError(
            f"--line is {options.line}, but {name} has {counted(len(sources), 'line')}."
        )
    source, target = split_words(sources[index]), split_words(targets[index])

    from eal_nmt.pictures import drawing
    from eal_nmt.pictures.heat_map import heat_map

    weights = gold = None
    if options.links:
        found = read_links(options.links)
        require_parallel(name, len(sources), name_of(options.links), len(found))
        require_inside(found[index], len(source), len(target), options.links, options.line)
    else:
        from eal_nmt.api import load

        if not options.gold:  # which needs every line, to see whether it is read rightly
            sources, targets = ([""] * index + [side[index]] for side in (sources, targets))
        model = load(options.model, device=options.device)
        aligned = list(model.aligned(sources, targets, options.to, options.reading, options.layer))
        found, weights = [pair.links for pair in aligned], aligned[index].weights
    if options.gold:
        sure, allowed = read_gold(
            options.gold, found, name, options.gold_base, options.gold_reversed
        )
        require_inside(allowed[index], len(source), len(target), options.gold, options.line)
        gold = sure[index], allowed[index]
    picture = drawing.for_file(
        lambda: heat_map(source, target, found[index], weights, gold), kind, [*source, *target]
    )
    write_whole(options.out, picture)

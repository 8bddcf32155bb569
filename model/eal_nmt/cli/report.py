"""Write one self-contained page about a run or a comparison, as report.html in its folder."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from eal_nmt.cli.arguments import add_device
from eal_nmt.data.text import read_parallel
from eal_nmt.system.errors import UserError
from eal_nmt.system.files import write_whole


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("run", type=Path, metavar="RUN", help="a folder that `eal train` or `eal compare` wrote")
    add(
        "--text", type=Path, nargs=2, metavar=("SRC", "TGT"),
        help="the pairs to show (default: the run's validation pairs)",
    )  # fmt: skip
    add("--to", metavar="LANG", help="TGT's language, for a run with several")
    add("--out", type=Path, metavar="FILE", help="default: RUN/report.html")
    add_device(parser)


def run(options: Namespace) -> None:
    from eal_nmt.report.page import write_page
    from eal_nmt.report.subjects import gather

    out = options.out or options.run / "report.html"
    if out.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--out must end in .html, not {out}.")
    if options.to and not options.text:
        raise UserError("--to goes with --text.")
    text = read_parallel(*options.text) if options.text else None
    write_whole(out, write_page(gather(options.run, text, options.to, options.device)).encode())
    print(out)

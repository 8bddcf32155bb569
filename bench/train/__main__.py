"""Times training and decoding beside other toolkits."""

import argparse
import json
import os
import platform
import re
import sys
import time
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from bench.common import ROOT
from bench.train import cpp_marian, eole_peer, plan, report
from bench.train.race import Track
from eal_nmt.recipes import PRESETS, read_assignment
from eal_nmt.settings import AUTO
from eal_nmt.system.devices import choose_device, choose_precision
from eal_nmt.system.errors import UserError

# With the start and the report, a run on a GPU stays under 8 minutes.
_GPU_SECONDS = 440
_CPU_SECONDS = 24 * 3600


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number of 1 or more, not {text!r}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench.train", description=__doc__)
    add = parser.add_argument
    add("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    add("--parts", nargs="+", choices=plan.PARTS, default=plan.PARTS)
    presets = [name for name in PRESETS if name != AUTO]
    add("--presets", nargs="+", choices=presets, help="default: two. The first also decodes")
    add("--quick", action="store_true", help="a toy model, to see that everything runs")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="as for `eal train`")
    add("--threads", type=_count, default=torch.get_num_threads(), help="for every contender")
    add("--rounds", type=_count, help="timed rounds")
    add("--deadline", type=_count, metavar="SECONDS", help=f"for the run; {_GPU_SECONDS} on a GPU")
    add("--json", type=Path, metavar="FILE", default=ROOT / "build/bench/train.json")
    add("--install-eole", action="store_true", help="make .venv-eole from the network, and stop")
    add("--install-marian", action="store_true", help="the same for C++ Marian, in .venv-marian")
    return parser


def _hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return named[1] if named else platform.machine()


def _run(options: argparse.Namespace) -> int:
    device, start = choose_device(options.device), time.monotonic()
    gpu = device.type == "cuda"
    presets = options.presets or (["base", "tiny"] if gpu else ["tiny", "small"])
    changes = {key: value for text in options.set for key, value in read_assignment(text).items()}
    precision = choose_precision(changes.get("train.precision", "auto"), device)
    changes["train.precision"] = precision
    races = plan.races(device, options.parts, ["toy"] if options.quick else presets, changes)
    path = options.json
    path.parent.mkdir(parents=True, exist_ok=True)
    record: dict[str, Any] = {
        "hardware": _hardware(device),
        "threads": options.threads,
        "training_precision": precision,
        "torch": torch.__version__,
        "python": platform.python_version(),
        "allocator": {k: v for k, v in os.environ.items() if "ALLOC" in k},
    }
    sections: dict[tuple[str, str], report.Section] = {}
    seconds = options.deadline or (_GPU_SECONDS if gpu else _CPU_SECONDS)
    with closing(Track(str(device), options.threads, seconds)) as track:
        for preset, job, contenders, work, rules in races:
            print(f"{preset}: {job}", file=sys.stderr)
            rules = replace(rules, rounds=options.rounds or rules.rounds)
            sizes = work.tokens, len(work.batches)
            new = report.Section(preset, job, *sizes, work.settings.values())
            sections.setdefault((preset, job), new).results += track.race(contenders, work, rules)
            # Written after each race, so that a run that is cut short keeps what it has.
            record["seconds"] = round(time.monotonic() - start)
            record["comparisons"] = list(report.comparisons(list(sections.values())))
            record["sections"] = [asdict(section) for section in sections.values()]
            record["notes"] = [
                f"{section.preset}, {result.name} {result.status}: {result.note}"
                for section in sections.values()
                for result in section.results
                if result.status != "ok"
            ]
            path.write_text(json.dumps(record, indent=1) + "\n")
    print(
        f"{record['hardware']}, threads: {options.threads}, torch {torch.__version__}, "
        f"training in {precision}, decoding in fp32\n"
    )
    print(report.tables(list(sections.values())))
    print(f"wrote {path} after {record['seconds']} s", file=sys.stderr)
    results = [result for section in sections.values() for result in section.results]
    ours = [result for result in results if result.family.startswith(("ours", "op, "))]
    return int(any(result.status in ("failed", "overran") for result in ours))


def main() -> int:
    options = _parser().parse_args()
    if options.install_eole:
        eole_peer.install()
    if options.install_marian:
        cpp_marian.install()
    if options.install_eole or options.install_marian:
        return 0
    try:
        return _run(options)
    except (UserError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())

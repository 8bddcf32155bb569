"""Runs and records one step of `make gpu-all`, or prints the summary of all. The Makefile calls it.

It imports only the standard library, so it outlives a broken torch and holds no GPU memory.
"""

import argparse
import signal
import sys
from pathlib import Path

from bench.gpu_all import record, step


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu_all", description=__doc__)
    parser.add_argument("out", help="the folder of the results")
    actions = parser.add_subparsers(dest="action", required=True)
    actions.add_parser("clear", help="remove the files of an earlier run")
    actions.add_parser("summary", help="print it, and fail unless every step passed")
    run = actions.add_parser("run", help="run a step, and fail unless it passes")
    run.add_argument("name")
    run.add_argument("limit", type=int, help="in seconds")
    run.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args(arguments)
    if not options.out:
        parser.error("name a folder, as in: make gpu-all OUT=build/gpu-all")
    out = Path(options.out)
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot write to {out}: {error.strerror}")

    if options.action == "clear":
        for name in (record.SUMMARY, record.JSON, record.LOG):
            (out / name).unlink(missing_ok=True)
        return 0
    if options.action == "summary":
        steps = record.read(out)
        print(f"\n{record.summary(steps)}\n\nSend us the three gpu-all files in {out}.")
        return int(any(each["status"] != "passed" for each in steps.values()))
    outcome, output = step.run(options.command, options.limit)
    record.add(out, options.name, outcome, output)
    head = f"{options.name}: {outcome['status']} after {outcome['seconds']} s"
    print(head, *outcome["notes"], sep="\n  ")
    return int(outcome["status"] != "passed")


if __name__ == "__main__":
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, signal.default_int_handler)
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit("interrupted")

"""Build, check, train and time on the GPU, or else on the CPU, in under 9 minutes."""

import argparse
import signal
import sys
import tempfile
from pathlib import Path

from bench.gpu_all import plan
from bench.gpu_all.record import JSON, LOG, Record
from bench.gpu_all.runner import Runner


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu_all", description=__doc__)
    parser.add_argument("--out", required=True, metavar="FOLDER", help=f"gets {LOG} and {JSON}")
    if not (out := parser.parse_args(arguments).out):
        parser.error("name a folder, as in: make gpu-all OUT=build/gpu-all")
    # Steps have sessions of their own, so no signal reaches them unless it is passed on.
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, signal.default_int_handler)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        try:
            record = Record(Path(out), Path(scratch))
        except OSError as error:
            parser.error(f"cannot write to {out}: {error.strerror}")
        runner = Runner(record, Path(scratch), plan.SECONDS)
        try:
            runner.run([plan.MACHINE], spare=plan.SECONDS - plan.MACHINE.seconds)
            runner.run(plan.steps(record.steps[0].results.get("cards", [])))
        except KeyboardInterrupt:
            record.log("The run was interrupted.\n")
        else:
            record.finish()
    print(f"\n{record.summary()}\n\nSend us {Path(out, LOG)} and {Path(out, JSON)}.")
    record.log(f"\n{record.summary()}\n")
    return 0 if record.sound else 1


if __name__ == "__main__":
    sys.exit(main())

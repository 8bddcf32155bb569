"""The `eal` command: argument parsing and printing only.

A command imports what it needs when it runs, so `--help` and `eal score` do not wait for torch.
"""

import importlib.util
import os
import signal
import sys
from collections.abc import Sequence

from eal_nmt.system.errors import UserError

_TRAIN_EXTRA = ("filelock", "numba", "numpy", "rich", "sacrebleu", "safetensors", "sentencepiece")


def main(arguments: Sequence[str] | None = None) -> int:
    if missing := [name for name in _TRAIN_EXTRA if importlib.util.find_spec(name) is None]:
        return _ask_for_extra(missing)
    from eal_nmt.cli.parser import build_parser
    from eal_nmt.system.progress import say
    from eal_nmt.system.stopping import Stopped

    try:
        options = build_parser().parse_args(arguments)
        options.command(options)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would flush stdout again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (UserError, OSError) as error:
        say(f"error: {error}")
        return 1
    except ModuleNotFoundError as error:
        if error.name != "matplotlib":  # which only pictures need
            raise
        return _ask_for_extra([error.name])
    except Stopped as stop:
        return 128 + stop.signal_number
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0


def _ask_for_extra(missing: list[str]) -> int:
    print(
        f"error: eal needs the train extra (missing: {', '.join(missing)}). In a checkout of "
        'eal-kernels, run: pip install ".[train]"',
        file=sys.stderr,
    )
    return 1

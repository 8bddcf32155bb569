"""The `eal` command: argument parsing and printing only.

Each command is one call of `eal_nmt`, loaded on demand, so `eal score` does not wait for torch.
"""

import importlib.util
import signal
import sys
from collections.abc import Sequence

from eal_nmt.system.errors import UserError

_TRAIN_EXTRA = (
    "filelock", "numba", "numpy", "regex", "rich", "sacrebleu", "safetensors", "sentencepiece",
)  # fmt: skip
_FOR_SOME_WORK = {name: name for name in ("icu4py", "matplotlib", "sentencex")}
_FOR_SOME_WORK |= {"google": "protobuf", "google.protobuf": "protobuf"}


def main(arguments: Sequence[str] | None = None) -> int:
    if missing := [name for name in _TRAIN_EXTRA if importlib.util.find_spec(name) is None]:
        return _ask_for_extra(missing)
    from eal_nmt.cli.parser import COMMANDS, build_parser
    from eal_nmt.system import process
    from eal_nmt.system.progress import say
    from eal_nmt.system.stopping import Stopped

    try:
        options = build_parser().parse_args(arguments)
        process.take_over(translating=options.command is COMMANDS["translate"].run)
        options.command(options)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader has left, as `head` does
        process.abandon_stdout()
        return 128 + signal.SIGPIPE
    except (UserError, OSError) as error:
        say(f"error: {error}")
        process.abandon_stdout()
        return 1
    except ModuleNotFoundError as error:
        if error.name not in _FOR_SOME_WORK:
            raise
        return _ask_for_extra([_FOR_SOME_WORK[error.name]])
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

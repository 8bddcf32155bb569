"""The `eal` command: argument parsing and printing only.

Each command is one call of `eal_nmt`, loaded on demand, so `eal score` does not wait for torch.
"""

import signal
import sys
from collections.abc import Sequence

from eal_nmt.system.errors import UserError


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        return _run(arguments)
    except ModuleNotFoundError as error:
        if error.name is None or error.name.startswith("eal_"):
            raise
        print(
            f"error: eal needs the train extra (missing: {error.name}). In a checkout of "
            'eal-kernels, run: pip install ".[train]"',
            file=sys.stderr,
        )
        return 1


def _run(arguments: Sequence[str] | None) -> int:
    from eal_nmt.cli.parser import COMMANDS, build_parser
    from eal_nmt.system import process
    from eal_nmt.system.progress import say
    from eal_nmt.system.stopping import Stopped

    try:
        options = vars(build_parser().parse_args(arguments))
        command = options.pop("command")
        process.take_over(translating=command is COMMANDS["translate"])
        # The call has the defaults of the options that were not given.
        command.run(**{key: value for key, value in options.items() if value is not None})
        sys.stdout.flush()
    except BrokenPipeError:  # the reader has left, as `head` does
        process.abandon_stdout()
        return 128 + signal.SIGPIPE
    except (UserError, OSError) as error:
        say(f"error: {error}")
        process.abandon_stdout()
        return 1
    except Stopped as stop:
        return 128 + stop.signal_number
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0

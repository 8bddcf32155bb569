"""Users send us the results, so these must name no person, host or home folder."""

import getpass
import platform
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from bench.common import ROOT


def scrub(value: Any) -> Any:
    """Return a text, or a JSON value, with labels in place of private names."""
    patterns = _private_patterns()

    def visit(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: visit(each) for key, each in value.items()}
        if isinstance(value, list):
            return [visit(each) for each in value]
        if isinstance(value, str):
            for pattern, label in patterns:
                value = pattern.sub(label, value)
        return value

    return visit(value)


def _private_patterns() -> list[tuple[re.Pattern[str], str]]:
    folders = {"<python>": Path(sys.prefix), "<checkout>": ROOT}
    names = {"<host>": (platform.node().partition(".")[0], r"(\.[a-z0-9-]+)*")}
    with suppress(RuntimeError):  # a container's user may have no home
        folders["~"] = Path.home()
    with suppress(KeyError, OSError):  # nor a name
        names["<user>"] = getpass.getuser(), ""
    paths = {str(path): label for label, p in folders.items() for path in (p, p.resolve())}
    patterns = [
        (re.compile(rf"(?<![\w.>]){re.escape(path)}(?![\w-])"), paths[path])
        for path in sorted(paths, key=len, reverse=True)  # one may lie inside another
        if path.startswith("/") and path != "/"
    ]
    for label, (name, domain) in names.items():
        if name:
            word = rf"(?<![a-z0-9<]){re.escape(name)}(?![a-z0-9]){domain}"
            patterns.append((re.compile(word, re.IGNORECASE), label))
    return patterns

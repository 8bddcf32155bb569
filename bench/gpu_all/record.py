"""The log and the JSON file. Users send them to us, so they name no person, host or home."""

import getpass
import json
import platform
import re
import sys
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from bench.gpu_all import ROOT

LOG, JSON = "gpu-all.log", "gpu-all.json"
_FAULTS = ("failed", "overran", "interrupted")


@dataclass
class Outcome:
    name: str
    # Or passed, partial (sound, but with the gaps that the notes name), skipped, or a fault.
    status: str = "not run"
    seconds: float = 0.0
    notes: list[str] = field(default_factory=list)
    results: dict[str, Any] = field(default_factory=dict)


def _private_patterns(folders: dict[str, Path]) -> list[tuple[re.Pattern[str], str]]:
    paths = {str(form): label for label, p in folders.items() for form in (p, p.resolve())}
    patterns = [
        (re.compile(rf"(?<![\w.>]){re.escape(path)}(?![\w-])"), paths[path])
        for path in sorted(paths, key=len, reverse=True)  # one may lie inside another
        if path.startswith("/") and path != "/"
    ]
    names = {"<host>": (platform.node().partition(".")[0], r"(\.[a-z0-9-]+)*")}
    with suppress(KeyError, OSError):  # a container's user may have no name
        names["<user>"] = getpass.getuser(), ""
    for label, (name, domain) in names.items():
        if name:
            word = rf"(?<![a-z0-9<]){re.escape(name)}(?![a-z0-9]){domain}"
            patterns.append((re.compile(word, re.IGNORECASE), label))
    return patterns


class Record:
    def __init__(self, folder: Path, scratch: Path) -> None:
        self.steps: list[Outcome] = []
        self._folder, self._finished = folder, False
        folders = {"<python>": Path(sys.prefix), "<checkout>": ROOT, "<scratch>": scratch}
        with suppress(RuntimeError):  # nor need it have a home
            folders["~"] = Path.home()
        self._private = _private_patterns(folders)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / LOG).write_bytes(b"")
        self.save()

    @property
    def sound(self) -> bool:
        return self._finished and not any(step.status in _FAULTS for step in self.steps)

    def scrubbed(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.scrubbed(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self.scrubbed(each) for each in value]
        if isinstance(value, str):
            for pattern, label in self._private:
                value = pattern.sub(label, value)
        return value

    def log(self, text: str) -> None:
        with (self._folder / LOG).open("a", encoding="utf-8") as file:
            file.write(self.scrubbed(text))

    def finish(self) -> None:
        self._finished = True
        self.save()

    def save(self) -> None:
        content = {
            "finished": self._finished,
            "seconds": round(sum(step.seconds for step in self.steps), 1),
            "targets": self._targets(),
            "steps": [asdict(step) for step in self.steps],
        }
        draft = self._folder / f".{JSON}"
        text = json.dumps(self.scrubbed(content), indent=1, ensure_ascii=False)
        draft.write_text(text + "\n", encoding="utf-8")
        draft.replace(self._folder / JSON)

    def summary(self) -> str:
        lines = []
        for step in self.steps:
            notes = [note[:100] for note in self.scrubbed(step.notes[:2])]
            notes += [f"and {len(step.notes) - 2} more"] * (len(step.notes) > 2)
            lines.append(
                f"{step.name:<17}{step.status:<12}{step.seconds:4.0f} s  {'; '.join(notes)}"
            )
        lines.append("")
        for target in self._targets():
            value = "" if target["value"] is None else f"{target['value']:.2f}, "
            figures = f"{value}target {target['relation']} {target['bound']}"
            lines.append(f"{target['verdict']:<11}{target['step']}: {target['claim']} ({figures})")
        return "\n".join(line.rstrip() for line in lines).rstrip()

    def _targets(self) -> list[dict[str, Any]]:
        return [
            {"step": step.name} | target
            for step in self.steps
            for target in step.results.get("targets", [])
        ]

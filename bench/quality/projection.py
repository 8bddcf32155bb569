"""How often `eal project` puts an English line's tags where its translator did.

The sets are those of Hanneman and Dinu (2020). The projection's constants were chosen on
`glossary`, and never on `eurlex`.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import eal_nmt
from bench.common import table, write_lines


class Line(NamedTuple):
    text: str
    parents: dict[str, str]  # of each element, both by name and id
    spans: dict[str, tuple[int, int]]  # of each element that holds text, without outer spaces


def read(line: str) -> Line:
    """Read a line with an XML parser, which shares nothing with the product's."""
    parents, spans = {}, {}

    def visit(element: ElementTree.Element, name: str, start: int) -> None:
        text, offset = "".join(element.itertext()), start + len(element.text or "")
        if element.tag != "line" and text.strip():
            spans[name] = start + len(text) - len(text.lstrip()), start + len(text.rstrip())
        for child in element:
            parents[child_name := f"{child.tag} {child.get('id')}"] = name
            visit(child, child_name, offset)
            offset += len("".join(child.itertext())) + len(child.tail or "")

    root = ElementTree.fromstring(f"<line>{line}</line>")
    visit(root, "", 0)
    return Line("".join(root.itertext()), parents, spans)


def measure(source: Path, reference: Path, options: dict[str, Any]) -> list[str]:
    sources, references = (
        [read(line) for line in path.read_text("utf-8").removesuffix("\n").split("\n")]
        for path in (source, reference)
    )
    with tempfile.TemporaryDirectory() as folder:
        plain = write_lines(Path(folder, "plain"), [line.text for line in references])
        results = list(eal_nmt.project(source, plain, **options))
    intact, exact, exact_inner = 0, [], []
    for original, expected, result in zip(sources, references, results, strict=True):
        try:
            line = read(result.text)
        except ElementTree.ParseError:
            line = Line("", {}, {})
        intact += line.text == expected.text and line.parents == original.parents
        for name in expected.spans.keys() & original.spans.keys():
            start, end = expected.spans[name]
            exact.append(line.spans.get(name) == (start, end))
            if expected.text[start:end] != expected.text.strip():
                exact_inner.append(exact[-1])
    shares = (
        f"{sum(hits) / max(len(hits), 1):.1%} of {len(hits):,}" for hits in (exact, exact_inner)
    )
    named = sum(bool(result.misplaced) for result in results)
    return [f"{intact:,} of {len(results):,}", str(named), *shares]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with SET.en and SET.LANGUAGE")
    parser.add_argument("--sets", nargs="+", default=["glossary", "eurlex"])
    parser.add_argument("--languages", nargs="+", default=["de", "fr", "hu"])
    parser.add_argument(
        "--models", nargs="+", default=["sentence-transformers/LaBSE", "none"],
        help="none is the baseline: an HMM that is trained on the set itself",
    )  # fmt: skip
    options = parser.parse_args(argv)
    rows = []
    for name in options.sets:
        for language in options.languages:
            files = options.folder / f"{name}.en", options.folder / f"{name}.{language}"
            for model in options.models:
                figures = measure(*files, {} if model == "none" else {"model": model})
                rows.append([f"{name} en-{language}", model, *figures])
    header = ["Set", "Model", "Lines intact", "Named", "Exact spans", "Of spans within a line"]
    print(table(header, rows, text_columns=2))


if __name__ == "__main__":
    main()

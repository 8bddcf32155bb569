"""The report as one page with no script, which fetches nothing."""

import base64
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from html import escape

from matplotlib.figure import Figure

from eal_nmt.alignment.neural.readings import READINGS
from eal_nmt.experiments.pictures import drawing
from eal_nmt.experiments.pictures.heat_map import heat_map
from eal_nmt.experiments.report import charts
from eal_nmt.experiments.report.findings import HEAT_MAPS, Findings, Subject
from eal_nmt.runs.comparison import Table
from eal_nmt.system.progress import printable

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; \
style-src 'unsafe-inline'">
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: white;
  max-width: 76rem; margin: 2rem auto; padding: 0 1rem; }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #ccc; }
p { max-width: 48rem; overflow-wrap: anywhere; }
.wide { overflow-x: auto; margin: 1rem 0; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: 0.15rem 0.7rem; text-align: left; vertical-align: top; unicode-bidi: plaintext; }
tr + tr { border-top: 1px solid #eee; }
.figures td, .figures th + th { text-align: right; }
.figures th:first-child { white-space: nowrap; }
.sample th { width: 9rem; font-weight: normal; color: #666; }
.sample td { overflow-wrap: anywhere; }
.pictures { display: flex; flex-wrap: wrap; gap: 1rem 2rem; align-items: flex-start; }
figure { margin: 0; max-width: 100%; }
figcaption { color: #666; }
img { max-width: 100%; }
</style>
"""


def write_page(title: str, tables: list[Table], subjects: list[Subject]) -> str:
    examined = {subject.name: subject.findings for subject in subjects if subject.findings}
    parts = [_HEAD, _tag("title", f"{title}: EAL report"), _tag("h1", title)]
    for table in tables:
        cells = [[cell.replace(" ± ", "\xa0±\xa0") for cell in row] for row in table.cells]
        parts += [_tag("h2", table.title), _table(cells, "figures")]
        parts += [_tag("p", table.note.replace("`", ""))]
    parts += _curves(subjects)
    if missing := [subject.name for subject in subjects if subject.findings is None]:
        parts += [_tag("p", (
            f"There are no embeddings, heat maps or translations for {', '.join(missing)}: they "
            "need the run's weights, and its validation files as they were or --text SRC TGT."
        ))]  # fmt: skip
    if examined:
        parts += _embeddings(examined, [subject.name for subject in subjects])
        parts += [*_heat_maps(examined), *_translations(examined)]
    return "\n".join([*parts, *_settings(subjects), "</html>\n"])


def _text(text: object) -> str:
    return escape(printable(str(text)))


def _tag(name: str, text: object) -> str:
    return f"<{name}>{_text(text)}</{name}>"


def _table(rows: Iterable[Sequence[object]], kind: str, header: bool = True) -> str:
    body = ""
    for number, (first, *others) in enumerate(rows):
        tag = "th" if header and number == 0 else "td"
        body += f"<tr>{_tag('th', first)}{''.join(_tag(tag, cell) for cell in others)}</tr>"
    return f'<div class="wide"><table class="{kind}">{body}</table></div>'


def _pictures(pictures: Iterable[tuple[str, Callable[[], Figure]]], captions: bool = False) -> str:
    figures = [
        f'<figure>{_tag("figcaption", name) if captions else ""}<img alt="{_text(name)}" '
        f'src="data:image/svg+xml;base64,{base64.b64encode(drawing.for_page(draw)).decode()}">'
        "</figure>"
        for name, draw in pictures
    ]
    return f'<div class="pictures">{"".join(figures)}</div>'


def _curves(subjects: list[Subject]) -> Iterator[str]:
    passes = {"loss": "first pass"} | ({"eal_loss": "second pass"} if len(subjects) == 1 else {})
    kinds = {
        "Training loss, label-smoothed": passes,
        "Validation loss": {"valid_loss": "loss"},
        "Validation BLEU, greedy": {"valid_bleu": "BLEU"},
        "KL term, weighted": {"kl_loss": "KL term"},
        "Loss on links, weighted": {"link_loss": "JointAlign"},
    }
    charted = [
        (title, partial(charts.curve, subjects, keys, title))
        for title, keys in kinds.items()
        if any(subject.series(key) for subject in subjects for key in keys)
    ]
    yield _tag("h2", "Training")
    if not charted:
        yield _tag("p", "This folder holds no log.")
    elif any(len(subject.curves) > 1 for subject in subjects):
        yield _tag("p", "A line is the mean over the seeds, and its band is their range.")
    yield _pictures(charted)


def _embeddings(examined: dict[str, Findings], arms: list[str]) -> Iterator[str]:
    yield _tag("h2", "Embeddings of aligned words")
    examined = {name: each for name, each in examined.items() if each.aligned and each.random}
    if not examined:
        yield _tag("p", "The sample has too few repeated word pairs. Give more with --text.")
        return
    yield _tag("p", (
        "The paper's Figure 2: 1 is the same direction, and 0.5 is unrelated. The diagonal aligner "
        "pairs the words, a word's embedding is the mean of its subwords', and pairs that share a "
        "subword are left out. Random pairs are the same words with other partners."
    ))  # fmt: skip
    draw = partial(charts.word_pairs, examined, arms)
    yield _pictures([("Similarity of linked and of random words", draw)])
    rows = [["", "Word pairs", "Linked", "Random"]]
    for name, findings in examined.items():
        rows.append([name, str(len(findings.aligned)), *(f"{m:.3f}" for m in findings.means())])
    yield _table(rows, "figures")


def _heat_maps(examined: dict[str, Findings]) -> Iterator[str]:
    yield _tag("h2", "Word links of sample pairs")
    yield _tag("p", (
        "Source words run down and the reference's words across. The dots are the links of eal "
        "align --model, and each scale says what its shades are."
    ))  # fmt: skip
    pictures = []
    for place in range(HEAT_MAPS):
        for name, findings in examined.items():
            for pair, alignment in findings.heat_maps[place : place + 1]:
                draw = partial(heat_map, *pair, *alignment, READINGS[findings.reading.name])
                pictures.append((f"{name}: {findings.reading}", draw))
    if not pictures:
        yield _tag("p", "No pair of the sample is short enough to draw.")
    yield _pictures(pictures, captions=True)


def _translations(examined: dict[str, Findings]) -> Iterator[str]:
    yield _tag("h2", "Sample translations")
    for lines in zip(*(findings.translations for findings in examined.values()), strict=False):
        source, reference, _ = lines[0]
        rows = [("source", source), ("reference", reference)]
        rows += [(name, output) for name, (*_, output) in zip(examined, lines, strict=True)]
        yield _table(rows, "sample", header=False)


def _settings(subjects: list[Subject]) -> Iterator[str]:
    def shown(subject: Subject, key: str) -> str:
        if key.startswith("eal.") and key != "eal.enabled" and not subject.settings["eal.enabled"]:
            return ""
        return str(subject.settings.get(key, "")).lower()

    rows = [[key, *(shown(subject, key) for subject in subjects)] for key in subjects[0].settings]
    rows = [row for row in rows if any(row[1:]) and (row[0] != "train.seed" or len(row) == 2)]
    differing = [row for row in rows if len(set(row[1:]) - {""}) > 1]
    yield _tag("h2", "Settings")
    if differing:
        header = ["Where the arms differ", *(subject.name for subject in subjects)]
        yield _table([header, *differing], "figures")
    same = [(row[0], max(row[1:])) for row in rows if row not in differing]
    yield _table([("Setting", "Value"), *same], "figures")

"""The report as one page with no script, which fetches nothing."""

import base64
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from html import escape
from statistics import fmean

from matplotlib.figure import Figure

from eal_nmt.alignment.neural.readings import READINGS
from eal_nmt.experiments.pictures import drawing
from eal_nmt.experiments.pictures.heat_map import heat_map
from eal_nmt.experiments.report import charts
from eal_nmt.experiments.report.findings import HEAT_MAPS, Findings
from eal_nmt.experiments.report.subjects import Report, Subject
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

_Examined = Sequence[tuple[int, str, Findings]]  # a subject's place and name, and its findings


def write_page(report: Report) -> str:
    subjects = report.subjects
    examined = [(n, s.name, s.findings) for n, s in enumerate(subjects) if s.findings is not None]
    parts = [_HEAD, _tag("title", f"{report.title}: EAL report"), _tag("h1", report.title)]
    for table in report.tables:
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
        parts += [*_embeddings(examined), *_heat_maps(examined), *_translations(examined)]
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
    logged = {
        k for s in subjects for log in s.curves for row in log for k in row if row[k] is not None
    }
    kinds = {
        "Training loss, label-smoothed": passes,
        "Validation loss": {"valid_loss": "loss"},
        "Validation BLEU, greedy": {"valid_bleu": "BLEU"},
        "KL term, weighted": {"kl_loss": "KL term"},
        "Loss on links, weighted": {"link_loss": "JointAlign"},
    }
    charted = {title: keys for title, keys in kinds.items() if logged & set(keys)}
    yield _tag("h2", "Training")
    if not charted:
        yield _tag("p", "This folder holds no log.")
    elif any(len(subject.curves) > 1 for subject in subjects):
        yield _tag("p", "A line is the mean over the seeds, and its band is their range.")
    yield _pictures((t, partial(charts.curve, subjects, keys, t)) for t, keys in charted.items())


def _embeddings(examined: _Examined) -> Iterator[str]:
    yield _tag("h2", "Embeddings of aligned words")
    examined = [entry for entry in examined if entry[2].aligned and entry[2].random]
    if not examined:
        yield _tag("p", "The sample has too few repeated word pairs. Give more with --text.")
        return
    yield _tag("p", (
        "The paper's Figure 2: 1 is the same direction, and 0.5 is unrelated. The diagonal aligner "
        "pairs the words, a word's embedding is the mean of its subwords', and pairs that share a "
        "subword are left out. Random pairs are the same words with other partners."
    ))  # fmt: skip
    yield _pictures(
        [("Similarity of linked and of random words", partial(charts.word_pairs, examined))]
    )
    rows = [
        [
            name,
            len(findings.aligned),
            f"{fmean(findings.aligned.values()):.3f}",
            f"{fmean(findings.random):.3f}",
        ]
        for _, name, findings in examined
    ]
    yield _table([["", "Word pairs", "Linked", "Random"], *rows], "figures")


def _heat_maps(examined: _Examined) -> Iterator[str]:
    yield _tag("h2", "Word links of sample pairs")
    yield _tag("p", (
        "Source words run down and the reference's words across. The dots are the links of eal "
        "align --model, and each scale says what its shades are."
    ))  # fmt: skip
    pictures = []
    for place in range(HEAT_MAPS):
        for _, name, findings in examined:
            for pair, alignment in findings.heat_maps[place : place + 1]:
                draw = partial(heat_map, *pair, *alignment, READINGS[findings.reading.name])
                pictures.append((f"{name}: {findings.reading}", draw))
    if not pictures:
        yield _tag("p", "No pair of the sample is short enough to draw.")
    yield _pictures(pictures, captions=True)


def _translations(examined: _Examined) -> Iterator[str]:
    yield _tag("h2", "Sample translations")
    for number, (source, reference, _) in enumerate(examined[0][2].translations):
        outputs = [(name, findings.translations[number][2]) for _, name, findings in examined]
        yield _table(
            [("source", source), ("reference", reference), *outputs], "sample", header=False
        )


def _settings(subjects: list[Subject]) -> Iterator[str]:
    def shown(subject: Subject, key: str) -> str:
        unused = (
            key.startswith("eal.") and key != "eal.enabled" and not subject.settings["eal.enabled"]
        )
        return "" if unused else str(subject.settings.get(key, "")).lower()

    rows = [[key, *(shown(subject, key) for subject in subjects)] for key in subjects[0].settings]
    rows = [row for row in rows if any(row[1:]) and (row[0] != "train.seed" or len(row) == 2)]
    differing = [row for row in rows if len(set(row[1:]) - {""}) > 1]
    yield _tag("h2", "Settings")
    if differing:
        yield _table(
            [["Where the arms differ", *(s.name for s in subjects)], *differing], "figures"
        )
    same = [(row[0], max(row[1:])) for row in rows if row not in differing]
    yield _table([("Setting", "Value"), *same], "figures")

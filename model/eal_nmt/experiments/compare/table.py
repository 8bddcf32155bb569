"""Rows of arms and seeds, as a table for each scored set and for the means over directions."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean, stdev

from eal_nmt.data import links
from eal_nmt.experiments.compare.arms import Arm
from eal_nmt.experiments.compare.scores import ScoredSet, Scores
from eal_nmt.experiments.gold_set import GoldSet
from eal_nmt.runs.comparison import Table
from eal_nmt.runs.rows import Row, Terms, pairs_key
from eal_nmt.runs.scores import UNRESTORED

_Rows = dict[str, dict[int, Row]]  # by arm and seed
_Scored = dict[ScoredSet, dict[tuple[str, int], Scores]]


def make_tables(
    kind: str,
    arms: Sequence[Arm],
    rows: _Rows,
    sets: Sequence[ScoredSet],
    terms: Terms,
    gold: GoldSet | None = None,
) -> list[Table]:
    """The first arm is the baseline. `kind` says what the sets are for, as `Test`."""
    runs = {(arm, seed): row for arm, seeds in rows.items() for seed, row in seeds.items()}
    scores = {held: dict(zip(runs, held.score([*runs.values()]), strict=True)) for held in sets}
    note, aers = f"Mean ± standard deviation over the seeds. {_budget(terms)} {UNRESTORED}", None
    if gold:
        aers = {arm: _spread(_error_rates(seeds, gold), 1) for arm, seeds in rows.items()}
        readings = sorted({f" --reading {row.reading}" for row in runs.values() if row.links})
        note += f" AER is of `eal align --model{' or'.join(readings)}` on {len(gold.gold):,} pairs."

    def table(title: str, members: Sequence[ScoredSet], about: str) -> Table:
        cells = _cells(arms, rows, {held: scores[held] for held in members}, aers)
        signatures = f" {members[0].signatures()}" if runs and len(members) == 1 else ""
        return Table(title, cells, f"{note} {about}{signatures}{_differences(runs)}")

    tables = [
        table(f"{kind} set {_name(held, sets)}".strip(), [held], _about(held)) for held in sets
    ]
    zero_shot = [held for held in sets if held.zero_shot]
    trained = [held for held in sets if not held.zero_shot] if zero_shot else []
    for name, members in (("trained", trained), ("zero-shot", zero_shot)):
        if len(members) > 1:
            title = f"{kind} sets: the mean of {len(members)} {name} directions"
            listed = ", ".join(str(held.direction) for held in members)
            tables.append(table(title, members, f"Each seed's figure is its mean over {listed}."))
    return tables


def _name(held: ScoredSet, sets: Sequence[ScoredSet]) -> str:
    if held.direction is None:
        return held.held.name[1:]
    unique = [other.direction for other in sets].count(held.direction) == 1
    name = str(held.direction) if unique else f"{held.held.name[1:]}, {held.direction}"
    return f"{name}, zero-shot" if held.zero_shot else name


def _budget(terms: Terms) -> str:
    if terms.budget is None:
        return "The arms are compared at equal updates, so their costs differ."
    return f"The arms are compared at equal cost, with a budget of {terms.budget:,.0f} passes."


def _about(held: ScoredSet) -> str:
    about = (
        "A gain is in BLEU, over the seeds that both arms have, and p is the paired bootstrap for "
        f"each of those seeds. Overlap with the training text: {held.overlap}."
    )
    if (right := held.in_right_language(held.held.references)) is not None:
        about += f" Of the references, {right:.1f}% are judged to be in the right language."
    if held.pivot:
        about += f" The pivot is {held.pivot}."
    return about


def _cells(
    arms: Sequence[Arm], rows: _Rows, scores: _Scored, aers: dict[str, str] | None
) -> list[list[str]]:
    def by_seed(arm: str, figure: Callable[[Scores], float | None]) -> list[float]:
        """Return each seed's mean over the sets, or nothing if any figure is missing."""
        means = []
        for seed in rows[arm]:
            figures = [figure(runs[arm, seed]) for runs in scores.values()]
            if None in figures:
                return []
            means.append(fmean(value for value in figures if value is not None))
        return means

    def against(arm: str, other: str | None, header: str) -> list[tuple[str, str]]:
        seeds = [seed for seed in rows[arm] if other != arm and seed in rows.get(other or "", ())]
        pairs = [(runs[arm, s], runs[other or "", s]) for runs in scores.values() for s in seeds]
        gain = f"{fmean(a.bleu - b.bleu for a, b in pairs):+.2f}" if pairs else ""
        if len(scores) > 1:
            return [(header, gain)]
        p_values = [f"{a.resampled.p_value(b.resampled):.3f}" for a, b in pairs]
        return [(header, gain), ("p", " ".join(p_values))]

    def line(arm: Arm) -> list[tuple[str, str]]:
        """Return each column's header and the arm's cell."""
        name, seeds = arm.name, list(rows[arm.name].values())
        updates = max((row.curve[-1]["update"] for row in seeds), default=0)
        bleus = by_seed(name, lambda score: score.bleu)
        cells = [
            ("Arm", name),
            ("Seeds", str(len(seeds))),
            ("Updates", f"{updates:,}" if seeds else ""),
            ("Passes", f"{seeds[0].settings.passes_until(updates):,.0f}" if seeds else ""),
            ("BLEU", _spread(bleus, 2)),
        ]
        if all(held.zero_shot for held in scores):
            cells += [("Right language, %", _spread(by_seed(name, lambda s: s.right_language), 1))]
        if all(held.pivot for held in scores):
            pivots = by_seed(name, lambda score: score.pivot_bleu)
            shares = [100 * b / p for b, p in zip(bleus, pivots, strict=False) if all(pivots)]
            cells += [("Pivot BLEU", _spread(pivots, 2)), ("Of the pivot's, %", _spread(shares, 1))]
        if aers:
            cells += [("AER", aers[name])]
        cells += [
            ("chrF", _spread(by_seed(name, lambda score: score.chrf), 2)),
            ("Valid loss", _spread([r.valid_loss for r in seeds if r.valid_loss is not None], 3)),
            ("Minutes", f"{fmean(row.seconds for row in seeds) / 60:.1f}" if seeds else ""),
            *against(name, arms[0].name, f"Over {arms[0].name}"),
        ]
        if any(other.control in rows for other in arms):
            cells += against(name, arm.control, "Over its control")
        return cells

    lines = list(map(line, arms))
    return [[header for header, _ in lines[0]], *([cell for _, cell in cells] for cells in lines)]


def _error_rates(rows: dict[int, Row], gold: GoldSet) -> list[float]:
    """Return each seed's AER, or nothing if any seed lacks links."""
    key = pairs_key(*gold[:3])
    if not all(key in row.links for row in rows.values()):
        return []
    return [
        gold.rates(links.parse(line, "a row", 0) for line in row.links[key]).aer
        for row in rows.values()
    ]


def _differences(runs: dict[tuple[str, int], Row]) -> str:
    """Say what equal settings hide, such as the precision that `auto` gave on each device."""
    precisions, caveats = defaultdict(list), defaultdict(list)
    for (arm, seed), row in runs.items():
        caveats[row.caveat].append(f"{arm}.seed-{seed}")
        for precision in row.precisions:
            precisions[precision].append(f"{arm}.seed-{seed}")
    note = "".join(f" {', '.join(names)} {text}." for text, names in caveats.items() if text)
    if len(precisions) > 1:
        groups = "; ".join(f"{name}: {', '.join(names)}" for name, names in precisions.items())
        note += f" The runs differ in precision ({groups})."
    return note


def _spread(values: list[float], digits: int) -> str:
    if len(values) < 2:
        return "".join(f"{value:.{digits}f}" for value in values)
    return f"{fmean(values):.{digits}f} ± {stdev(values):.{digits}f}"

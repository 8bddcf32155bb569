import base64
import os
import re
import shutil
from html import unescape

import pytest

import eal_nmt
from eal_nmt.alignment.neural.readings import Reading
from eal_nmt.data import synthetic
from eal_nmt.data.holdout import HeldOut
from eal_nmt.experiments.report import charts, findings
from eal_nmt.experiments.report.findings import Subject
from eal_nmt.experiments.report.page import write_page
from eal_nmt.runs.comparison import Table
from tests.nmt.support import ROOT, compare_arguments, pairs_of, train_arguments, write

ATTACK = '<script>document.title="run"</script> <img src=x onerror=alert(1)> $\\x$ &amp; 狗'


@pytest.fixture(scope="module")
def browse():
    """Open a page in Chromium, and return it with all that it fetched or complained of."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None and not os.environ.get("CI"):
        pytest.skip("chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)

        def open_page(path):
            # The page's own policy is a second guard. Without it, a fault in the first shows.
            page, events = browser.new_page(bypass_csp=True, offline=True), []
            for name in ("console", "dialog", "pageerror"):
                page.on(name, lambda event: events.append(event))
            page.on("request", lambda sent: sent.url == path.as_uri() or events.append(sent.url))
            page.goto(path.as_uri())
            return page, events

        yield open_page
        browser.close()


def pictures(path):
    examined = re.findall(r'alt="(.*?)" src="data:image/svg\+xml;base64,(.*?)"', path.read_text())
    return [(unescape(name), unescape(base64.b64decode(svg).decode())) for name, svg in examined]


def test_in_a_browser_the_corpus_stays_text_and_every_picture_shows(eal, data, tmp_path, browse):
    def with_attack(side):
        lines = (data / f"train.{side}").read_text().splitlines()[:60]
        return write(tmp_path / side, [ATTACK, "<script>", *lines])

    run, valid = tmp_path / "<b>run", ("--valid", with_attack("src"), with_attack("tgt"))
    eal(*train_arguments(data, run, *valid, "--max-updates", 4))
    assert eal("report", run).out == f"{run / 'report.html'}\n"
    page, events = browse(run / "report.html")
    assert (events, page.title()) == ([], "<b>run: EAL report")
    assert page.locator("script, b, [onerror]").count() == 0
    assert page.locator(".sample td").all_inner_texts()[:2] == [ATTACK, ATTACK]
    assert page.evaluate("[...document.images].map(i => i.naturalWidth > 50)") == [True] * 7
    assert page.locator("tr", has_text="eal.gamma").inner_text().split() == ["eal.gamma", "1.0"]
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 400


def test_a_comparison_shows_its_arms_together(eal, data, tmp_path, browse):
    eal(*compare_arguments(data, tmp_path, "--arm", "plain", "--arm", "eal", "--seeds", 1))
    eal("report", tmp_path, "--text", data / "train.src", data / "train.tgt")
    page, events = browse(tmp_path / "report.html")
    assert events == []
    assert page.locator(".sample th").all_inner_texts()[:4] == [
        "source",
        "reference",
        "plain",
        "eal",
    ]
    assert page.locator("tr", has_text="eal.enabled").inner_text().split()[1:] == ["false", "true"]
    assert page.locator("table").first.locator("tr").count() == 3
    drawn = pictures(tmp_path / "report.html")
    assert [">plain<" in svg and ">eal<" in svg for _, svg in drawn] == [True] * 4 + [False] * 4

    shutil.rmtree(tmp_path / "runs")
    eal("report", tmp_path)
    assert len(pictures(tmp_path / "report.html")) == 3
    assert (
        "no embeddings, heat maps or translations for plain, eal"
        in (tmp_path / "report.html").read_text()
    )


def test_a_table_of_many_seeds_shows_its_last_columns(tmp_path, browse):
    header = "Arm,Seeds,Updates,BLEU,chrF,Valid loss,Minutes,Over plain,p,Over its control,p"
    row = ["plain-equal-passes", "5", "10,500", *["40.83 ± 0.39"] * 3, "46.9"]
    table = Table("", [header.split(","), row + ["-0.30", " ".join(["0.283"] * 5)] * 2], "")
    report = write_page("", [table], [Subject("a", {}, [], None)])
    page, _ = browse(write(tmp_path / "a.html", [report]))
    page.set_viewport_size({"width": 1280, "height": 800})
    assert page.locator(".wide").first.evaluate("box => box.scrollWidth - box.clientWidth") == 0


def test_a_curve_is_the_mean_over_seeds_and_marks_where_eal_starts():
    logs = [
        [{"update": 5, "loss": a}, {"update": 9, "loss": b, "eal_loss": 1}]
        for a, b in ((4, 2), (6, None))
    ]
    subjects = [
        Subject("a", {"eal.warmup": 7}, logs, None),
        Subject("b", {"eal.warmup": 3}, [[]], None),
    ]
    line, mark = charts.curve(subjects, {"loss": "loss"}, "").axes[0].lines
    assert line.get_xydata().tolist() == [[5, 5], [9, 2]]
    assert (mark.get_label(), mark.get_xdata()[0]) == ("EAL starts", 7)


def test_a_longer_run_does_not_cover_a_shorter_one():
    log = [{"update": update, "loss": 1 / update} for update in (1, 2, 3)]
    subjects = [Subject(str(length), {}, [log[:length]], None) for length in (2, 3)]
    short, long = charts.curve(subjects, {"loss": "loss"}, "").axes[0].lines
    assert short.get_zorder() > long.get_zorder()


def test_figure_2_pairs_true_translations_and_measures_their_embeddings(trained, data):
    model = eal_nmt.load(trained, device="cpu")
    texts = ((data / f"train.{side}").read_text().splitlines() for side in ("src", "tgt"))
    examined = findings.examine(model.trained, Reading("plain", 1), HeldOut("", None, *texts))
    pairs = list(examined.aligned)[:10]
    assert sum(synthetic.DICTIONARY[target] == source for source, target in pairs) >= 8
    x, y = (
        model.trained.model.embedding.weight[ids].mean(0)
        for ids in model.trained.subwords.encode(pairs[0])
    )
    cosine = (x @ y / x.norm() / y.norm()).item()
    assert examined.aligned[pairs[0]] == pytest.approx((1 + cosine) / 2)
    assert len(examined.random) > len(examined.aligned)


def test_averaged_and_old_runs_have_reports(eal, trained, tmp_path):
    eal("average", trained, "--out", tmp_path / "mean")
    eal("report", tmp_path / "mean")
    assert [name[:5] for name, _ in pictures(tmp_path / "mean/report.html")][-2:] == ["mean:"] * 2
    eal("report", ROOT / "tests/nmt/runs/stored-by-0.1.0/run", "--out", tmp_path / "old.html")
    assert "--text SRC TGT" in (tmp_path / "old.html").read_text()


def test_the_validation_text_is_examined_after_a_move_but_not_after_a_change(eal, data, tmp_path):
    text = shutil.copytree(data, tmp_path / "before/data")
    eal(*train_arguments(text, tmp_path / "before/run", "--max-updates", 1))
    moved, first = (tmp_path / "before").rename(tmp_path / "after"), pairs_of(data, "valid")[0]
    assert first[1] in eal_nmt.write_report(moved / "run").read_text()
    write(moved / "data/valid.tgt", ["other"] * 6)
    assert "--text SRC TGT" in eal_nmt.write_report(moved / "run").read_text()


def test_a_report_replaces_only_a_page(refused, trained, tmp_path):
    assert "must end in .html" in refused("report", trained, "--out", trained / "run.json")
    assert "is not a run" in refused("report", tmp_path)

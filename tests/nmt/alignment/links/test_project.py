import pytest

import eal_nmt
from bench.quality import projection as benchmark
from eal_nmt.data import synthetic
from tests.nmt.support import write


def tagged(line, index):
    words = line.split()
    words[index] = f'<g id="1">{words[index]}</g>'
    return " ".join(words)


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Each source has a tag around its first word, and each reference around its translation."""
    folder, pairs = tmp_path_factory.mktemp("tagged"), synthetic.generate(300)
    partners = [dict(link.split("-") for link in pair.links.split())["0"] for pair in pairs]
    write(folder / "set.en", [tagged(pair.source, 0) for pair in pairs])
    write(
        folder / "set.xx", [tagged(p.target, int(j)) for p, j in zip(pairs, partners, strict=True)]
    )
    write(folder / "source", [pair.source for pair in pairs])
    write(folder / "plain", [pair.target for pair in pairs])
    return folder


def share_right(lines, corpus):
    expected = (corpus / "set.xx").read_text().splitlines()
    return sum(one == other for one, other in zip(lines, expected, strict=True)) / len(expected)


def test_with_no_option_the_two_files_teach_the_aligner(eal, corpus):
    lines = eal("project", corpus / "set.en", corpus / "plain").out.splitlines()
    assert share_right(lines, corpus) > 0.95
    assert [line.text for line in eal_nmt.project(corpus / "set.en", corpus / "plain")] == lines


def test_a_saved_aligner_places_tags_and_names_the_lines_where_it_cannot(eal, corpus, tmp_path):
    saved = tmp_path / "saved"
    eal("align", corpus / "source", corpus / "plain", "--save", saved)
    first, target, expected = (
        (corpus / name).read_text().splitlines()[0] for name in ("set.en", "plain", "set.xx")
    )
    source = write(tmp_path / "source", [first, "", first, "R and D"])
    stdin = f"{target}\n\n\nR&D\n".encode()
    outcome = eal("project", source, "-", "--aligner", saved, stdin=stdin)
    assert outcome.out.splitlines() == [expected, "", '<g id="1"></g>', "R&amp;D"]
    assert "a tag has no good place in line 3 " in outcome.err


def test_a_run_places_tags(eal, trained, tmp_path):
    source, target, _ = synthetic.generate(1)[0]
    files = write(tmp_path / "s", [tagged(source, 1)]), write(tmp_path / "t", [target])
    before, tag, after = eal("project", *files, "--model", trained).out.partition('<g id="1">')
    assert tag
    assert "".join([before, *after.split("</g>", 1)]) == f"{target}\n"


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        (["<b>a</b>", "b"], ["x"], "source has 2 lines but"),
        (["<b>a</b>", "<b>a"], ["x", "y"], "source, line 2: «<b>» is not closed"),
        (["<b>a</b> c"], ["<b>x</b> y"], "target, line 1: it has the tag «</b>» already"),
        (["a"], ["<b>x</b>"], "Give the tagged source first"),
    ],
)
def test_a_fault_is_named_before_any_line_is_written(refused, tmp_path, source, target, message):
    files = write(tmp_path / "source", source), write(tmp_path / "target", target)
    assert message in refused("project", *files)


def test_the_benchmark_counts_the_spans_that_match_the_reference(corpus):
    lines = eal_nmt.project(corpus / "set.en", corpus / "plain")
    share = share_right([line.text for line in lines], corpus)
    intact, _, exact, _ = benchmark.measure(corpus / "set.en", corpus / "set.xx", {})
    assert (intact, exact) == ("300 of 300", f"{share:.1%} of 300")
    assert benchmark.read('a <g id="1"> b<x id="2"/> &amp;</g>') == (
        "a  b &", {"g 1": "", "x 2": "g 1"}, {"g 1": (3, 6)},
    )  # fmt: skip

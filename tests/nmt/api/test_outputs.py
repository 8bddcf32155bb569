"""No command replaces what it reads, what a run holds, or what is protected."""

import os
import shutil

import pytest

from tests.nmt.support import launch, write


@pytest.fixture(params=["translate", "heatmap", "report"])
def writer(request, trained, tmp_path):
    """A command that reads `text` and writes `out`, and the suffix that `out` needs."""
    links = write(tmp_path / "links", ["0-0"])
    return {
        "translate": (
            lambda text, out: ["translate", trained, "--input", text, "--output", out],
            "",
        ),
        "heatmap": (
            lambda text, out: ["heatmap", text, text, "--links", links, "--out", out],
            ".svg",
        ),
        "report": (
            lambda text, out: ["report", trained, "--text", text, text, "--out", out],
            ".html",
        ),
    }[request.param]


def test_an_input_is_refused_under_any_name(refused, writer, tmp_path):
    command, suffix = writer
    text = write(tmp_path / f"text{suffix}", ["vata"])
    (tmp_path / f"soft{suffix}").symlink_to(text)
    os.link(text, tmp_path / f"hard{suffix}")
    for name in ("text", "soft", "hard"):
        assert "is an input" in refused(*command(f"{text}:lines", tmp_path / f"{name}{suffix}"))
    assert text.read_text() == "vata\n"


def test_a_protected_file_is_refused_and_a_private_one_stays_private(
    eal, refused, writer, tmp_path
):
    command, suffix = writer
    text, out = write(tmp_path / "text", ["vata"]), write(tmp_path / f"out{suffix}", ["old"])
    out.chmod(0o444)
    assert "write-protected" in refused(*command(text, out))
    out.chmod(0o600)
    eal(*command(text, out))
    assert (out.stat().st_mode & 0o777, out.read_text() != "old\n") == (0o600, True)


def test_standard_input_is_an_input_too(trained, tmp_path):
    text = write(tmp_path / "text", ["vata"])
    with text.open() as file:
        assert (
            "is an input"
            in launch("translate", trained, "--output", text, stdin=file).communicate()[1]
        )
    assert text.read_text() == "vata\n"


def test_no_part_of_any_run_is_replaced(eal, refused, trained, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")
    for path in [*run.glob("*.*"), *run.glob("checkpoints/*")]:
        if path.name != ".lock":
            assert "a part of a run" in refused("translate", trained, "--output", path, stdin=b"a")
    eal("translate", run, "--output", run / "mine.hyp", stdin=b"a")

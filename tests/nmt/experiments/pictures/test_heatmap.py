import os
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib import font_manager, image

from eal_nmt.experiments.pictures import drawing
from eal_nmt.experiments.pictures.heat_map import heat_map
from tests.nmt.support import write


@pytest.fixture
def draw(tmp_path):
    def arguments(source, target, links="0-0", out="out.png"):
        lines = {"source": source, "target": target, "links": links}
        source, target, links = (write(tmp_path / name, [line]) for name, line in lines.items())
        return "heatmap", source, target, "--links", links, "--out", tmp_path / out

    return arguments


def test_links_weights_and_gold_are_in_their_cells():
    weights = np.arange(6).reshape(2, 3) / 6
    gold = {(0, 1)}, {(0, 1), (1, 0)}
    axes = heat_map(["a", "b"], ["x", "y", "z"], {(1, 2)}, weights, "", gold).axes[0]
    assert [label.get_text() for label in axes.get_yticklabels()] == ["a", "b"]
    assert (axes.images[0].get_array() == weights).all()
    assert axes.lines[0].get_xydata().tolist() == [[2, 1]]
    boxes = {box.get_linestyle(): box.get_center().round().tolist() for box in axes.patches}
    assert boxes == {"-": [1, 0], ":": [0, 1]}


def test_a_model_is_drawn_with_the_gold_of_the_asked_line(eal, trained, data, tmp_path):
    def picture(*options):
        files = data / "test.src", data / "test.tgt"
        eal("heatmap", *files, "--model", trained, "--out", tmp_path / "a.svg", *options)
        return (tmp_path / "a.svg").read_text()

    svg = picture(
        "--line", 2, "--gold", data / "test.links", "--gold-base", 0, "--no-gold-reversed"
    )
    assert ElementTree.fromstring(svg).tag.endswith("svg")
    gold_links = len((data / "test.links").read_text().splitlines()[1].split())
    assert svg.count("stroke: #d95f02") == gold_links + 2  # and the legend's two
    assert "#d95f02" not in picture("--line", 2) != picture()


def test_words_stay_text(eal, draw, tmp_path):
    words = "<script>x</script> $\\nope$ --> a\x1b\u200bb"
    eal(*draw(words, "&amp;", "", "out.svg"))
    tags = {node.tag.rpartition("}")[2] for node in ElementTree.parse(tmp_path / "out.svg").iter()}
    assert "script" not in tags
    page = drawing.for_page(lambda: heat_map(words.split(" "), ["x"], set()))
    shown = [text.strip() for text in ElementTree.fromstring(page).itertext()]
    assert {"<script>x</script>", "$\\nope$", "a<U+001B><U+200B>b"} <= set(shown)


def test_without_a_chinese_font_the_message_names_one(refused, draw, monkeypatch, tmp_path):
    monkeypatch.setattr(font_manager, "findSystemFonts", list)
    assert "Install Noto Sans CJK" in refused(*draw("狗", "dog"))
    assert not (tmp_path / "out.png").exists()


def test_with_a_chinese_font_characters_are_drawn_and_not_boxes(eal, draw, tmp_path):
    fonts = map(font_manager.get_font, font_manager.findSystemFonts())
    if not os.environ.get("CI") and not any(font.get_char_index(ord("狗")) for font in fonts):
        pytest.skip("no Chinese font is installed")
    eal(*draw("狗", "x", out="dog.png"))
    eal(*draw("猫", "x", out="cat.png"))
    assert not np.array_equal(
        image.imread(tmp_path / "dog.png"), image.imread(tmp_path / "cat.png")
    )


def test_what_cannot_be_drawn_is_refused(refused, draw, tmp_path):
    assert "must end in .svg or .png or .pdf" in refused(*draw("a", "b", out="out.jpg"))
    assert "has 1 line" in refused(*draw("a", "b"), "--line", 2)
    assert "1-0 lies outside" in refused(*draw("a", "b", "1-0"))
    assert "this pair has 0 and 1" in refused(*draw("", "b", ""))
    assert "this pair has 201 and 1" in refused(*draw("a " * 201, "b"))
    gold = write(tmp_path / "gold", ["1-1"])
    assert "--gold-base" in refused(*draw("a b", "b c"), "--gold", gold)

import os
import re
import signal

import pytest

import eal_nmt
from eal_nmt.data.links import to_pharaoh
from eal_nmt.training.updater import Updater
from tests.nmt.support import ROOT, SMALL, launch, results, train_arguments, write


def test_the_api_gives_what_the_commands_give(eal, trained, data):
    model, files = eal_nmt.load(str(trained), device="cpu"), (data / "test.src", data / "test.tgt")
    sources, targets = (path.read_text().splitlines(keepends=True) for path in files)
    out = eal("translate", trained, "--input", files[0], "--beam", 2).out
    assert model.translate(sources, beam=2) == out.splitlines()
    out = eal("align", *files, "--model", trained).out
    assert list(map(to_pharaoh, model.align(sources, targets))) == out.splitlines()
    assert model.translate([]) == model.align([], []) == []


def test_bad_arguments_are_named(trained):
    model = eal_nmt.load(trained, device="cpu")
    with pytest.raises(TypeError, match="list of sentences"):
        model.translate("one string")
    with pytest.raises(eal_nmt.UserError, match="beam must be"):
        model.translate(["a"], beam=0)
    with pytest.raises(eal_nmt.UserError, match="1 line but the target has 2"):
        model.align(["a"], ["b", "c"])
    with pytest.raises(eal_nmt.UserError, match="reading must be"):
        model.align(["a"], ["b"], reading="shifted")


@pytest.mark.parametrize(
    ("call", "given", "cause"),
    [
        ("train", {"corpus": [["a", "b"]]}, "not a list of 2"),
        ("train", {"out": None}, "not the NoneType"),
        ("train", {"init_from": ["run"]}, "not the list"),
        ("train", {"config": "."}, "cannot read"),
        ("train", {"subwords": "."}, "cannot read"),
        ("train", {"settings": ["eal.gamma=1"]}, "must be a dict"),
        ("train", {"device": 0}, "--device must be"),
        ("compare", {"seeds": 3}, "a list of seeds"),
        ("compare", {"only": "plain"}, "only must be a list"),
        ("compare", {"devices": "tpu"}, "not 'tpu'"),
        ("compare", {"jobs": 0}, "jobs must be"),
        ("average", {"last": 1.5}, "last must be"),
        ("average", {"run": ["run"]}, "not the list"),
        ("write_report", {"out": "."}, "it is a folder"),
        ("export_model", {"format": ["hf"]}, "format must be"),
    ],
)
def test_an_argument_of_the_wrong_kind_is_named(data, trained, tmp_path, call, given, cause):
    corpus = data / "train.src", data / "train.tgt"
    first = {"corpus": corpus} if call in ("train", "compare") else {"run": trained}
    with pytest.raises(eal_nmt.UserError, match=cause):
        getattr(eal_nmt, call)(**first | {"out": tmp_path / "out"} | given)


def test_an_interrupted_call_resumes_to_the_commands_result(eal, data, tmp_path, monkeypatch):
    def train():
        corpus, valid = (
            (f"{data}/{name}.src", f"{data}/{name}.tgt") for name in ("train", "valid")
        )
        settings = SMALL | {"train.max_updates": 8}
        return eal_nmt.train(corpus, tmp_path / "api", valid=valid, settings=settings, device="cpu")

    def interrupting(self, number, *rest, update=Updater.update):
        update(self, number, *rest)
        if number == 3:
            os.kill(os.getpid(), signal.SIGINT)

    eal(*train_arguments(data, tmp_path / "command", "--preset", "auto", "--max-updates", 8))
    monkeypatch.setattr(Updater, "update", interrupting)
    with pytest.raises(KeyboardInterrupt):
        train()
    assert train().path == tmp_path / "api"
    assert results(tmp_path / "api") == results(tmp_path / "command")


def test_the_manuals_example_runs(data, tmp_path, monkeypatch):
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)[1]
    for name, part in (("train", "train"), ("val", "valid")):
        for language, side in (("de", "src"), ("en", "tgt")):
            write(
                tmp_path / f"{name}.{language}", (data / f"{part}.{side}").read_text().splitlines()
            )
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(code.replace('{"train.max_updates": 1000}', repr(SMALL | {"train.max_updates": 2})), names)
    assert len(names["translations"]) == len(names["links"]) == 1


def test_every_public_name_is_there():
    assert [getattr(eal_nmt, name).__name__ for name in eal_nmt.__all__] == eal_nmt.__all__
    declared = (ROOT / "model/eal_nmt/__init__.pyi").read_text().partition("__all__")[2]
    assert re.findall(r'"(\w+)"', declared) == eal_nmt.__all__


def test_importing_the_package_and_the_parser_imports_neither_torch_nor_numpy():
    code = "import sys, eal_nmt.cli.parser; print({'numpy', 'torch'} & set(sys.modules))"
    assert launch(python=("-c", code)).communicate()[0] == "set()\n"

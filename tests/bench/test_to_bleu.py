import random

import pytest
import torch

from bench.train import to_bleu
from eal_nmt.batch import PAD, Example
from eal_nmt.data import synthetic
from eal_nmt.runs.folder import RunFolder
from tests.nmt.support import SMALL

CPU = torch.device("cpu")


@pytest.fixture
def peer():
    pytest.importorskip("transformers")
    from bench.train import pegasus_peer

    return pegasus_peer


@pytest.fixture
def files(tmp_path):
    synthetic.write_corpus(tmp_path, {"text": 60, "valid": 4})
    return [f"{tmp_path}/{name}.{side}" for name in ("text", "valid") for side in ("src", "tgt")]


@pytest.mark.usefixtures("peer")
def test_a_run_is_timed_to_its_first_good_weights_and_a_limit_leaves_its_schedule(
    files, tmp_path, monkeypatch, capsys
):
    scores = iter([20.0, 50.0, 30.0])
    monkeypatch.setattr(to_bleu, "bleu", lambda *_: next(scores, 10.0))
    ours = " ".join(f"--set={key}={value}" for key, value in SMALL.items()) + " --max-updates=9000"
    peer = "--width 16 --layers 1 --subwords 400 --batch-tokens 256 --save-every 6"
    given = [*files, "--bleu=38", f"--out={tmp_path}", "--save-every=2", "--updates=6", "--curve"]
    assert to_bleu.main([*given, f"--ours-options={ours}", f"--peer-options={peer}"]) == 0
    lines = capsys.readouterr().out.splitlines()
    curve = [line.partition(",")[0] for line in lines[:-4]]
    assert curve == ["ours: update 2", "ours: update 4", "ours: update 6", "peer: update 6"]
    ours, peer = (line.split(" | ") for line in lines[-2:])
    assert (ours[2], ours[4], peer[1], peer[4]) == ("4", "30.00", "never", "10.00")
    assert 0 < float(ours[1]) <= float(ours[3])
    run = RunFolder(tmp_path / "ours" / "run")
    assert run.record().settings.train.max_updates == 9000 > max(run.checkpoints.updates())


def test_a_release_runs_from_its_checkout_and_may_fail_the_command(files, tmp_path, capsys):
    given = [*files, "--bleu=38", f"--out={tmp_path}", "--contenders=release"]
    with pytest.raises(SystemExit):
        to_bleu.main(given)
    (package := tmp_path / "old/model/eal_nmt").mkdir(parents=True)
    (package / "__init__.py").write_text("raise SystemExit('the old release')")
    assert to_bleu.main([*given, f"--release={tmp_path}/old"]) == 1
    printed = capsys.readouterr()
    assert "| release | failed |" in printed.out
    assert "the old release" in printed.err


def test_the_peer_learns_a_text_by_heart_and_translates_it_in_order(peer, tmp_path):
    pairs = {"a b": "x y z", "c d e f": "z x", "b": "w w y x"}
    for name, lines in ("source", pairs), ("target", pairs.values()):
        (tmp_path / name).write_text("\n".join(lines) + "\n")
    given = [str(tmp_path / name) for name in ("source", "target", "out")]
    given += ["--width=32", "--layers=1", "--subwords=300", "--dropout=0", "--rate=1e-2"]
    peer.train(peer._parser().parse_args([*given, "--warmup=10", "--max-updates=120"]))
    assert peer.translate(tmp_path / "out" / "120.pt", list(pairs), CPU) == list(pairs.values())


def test_the_peers_epoch_holds_each_pair_once_in_full_batches(peer):
    rng = random.Random(0)
    sizes = [rng.randint(8, 16) for _ in range(3000)]
    examples = [
        Example((), [4 + number] * size, [5] * (size + rng.randint(-2, 2)))
        for number, size in enumerate(sizes)
    ]
    batches = list(peer.epoch(examples, 512, rng))
    assert sorted(torch.cat([b.source[:, 0] for b in batches]).tolist()) == list(range(4, 3004))
    assert max(max(b.source.numel(), b.labels.numel()) for b in batches) <= 512
    assert sum(int((b.labels != PAD).sum()) for b in batches) > 0.9 * 512 * len(batches)

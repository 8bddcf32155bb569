import pytest

from eal_nmt import recipes
from eal_nmt.cli.parser import COMMANDS
from eal_nmt.runs.folder import RunFolder
from eal_nmt.settings import Settings
from tests.nmt.support import train_arguments, write


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("tiny", (4, 128, 512, 4, 0.05, 4096, 3)),
        ("small", (6, 512, 1024, 4, 0.3, 10_000, 4)),
        ("base", (6, 512, 2048, 8, 0.1, 32_000, 4)),
        ("big", (6, 1024, 4096, 16, 0.3, 32_000, 4)),
    ],
)
def test_presets_have_their_published_shapes(name, shape):
    settings = Settings.from_values(recipes.with_preset({"preset": name}))
    model = settings.model
    sizes = model.decoder_layers, model.width, model.ffn_width, model.heads, model.dropout
    assert (*sizes, settings.data.subwords, settings.eal.layer) == shape


def test_the_defaults_are_the_tiny_preset():
    assert Settings.from_values({}) == Settings.from_values(recipes.with_preset({"preset": "tiny"}))


def test_flags_override_set_and_that_a_file_and_that_a_recipe(eal, data, tmp_path):
    config = tmp_path / "mine.toml"
    config.write_bytes(b"\xef\xbb\xbf[train]\r\nvalid_every = 7\r\nclip_norm = 1\r\nseed = 2\r\n")
    extra = "--recipe", "demo", "--config", config, "--seed", 4, "--max-updates", 1
    eal(*train_arguments(data, tmp_path / "run", *extra, train__seed=3, train__clip_norm=2))
    train = RunFolder(tmp_path / "run").record().settings.train
    assert (train.learning_rate, train.valid_every, train.clip_norm, train.seed) == (5e-3, 7, 2, 4)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("--set gamma=1", "--set: unknown setting 'gamma'. Did you mean eal.gamma?"),
        ("--set eal.gama=1", "Did you mean eal.gamma?"),
        ("--set train.stubborn=3", "'train.stubborn'. See `eal train --help`"),
        ("--set train.warm_up=3", "Did you mean train.warmup?"),
        ("--set eal.gamma", "--set takes KEY=VALUE"),
        ("--set eal.gamma=nan", "eal.gamma must be a number from 0 to 1, not nan"),
        ("--set eal.ratio=true", "eal.ratio must be a number"),
        ("--set eal.pooling=sum", "one of mean, max, min, not 'sum'"),
        ("--set eal.layer=3", "eal.layer is 3 but the decoder has 2 layers"),
        ("--set eal.backend=cuda", "eal.backend: backend='cuda' cannot run"),
        ("--max-updates 0", "--max-updates: train.max_updates must be a whole number from 1"),
        ("--recipe none", "unknown recipe 'none'"),
        ("--preset huge", "invalid choice: 'huge'"),
        ("--device tpu", "--device must be"),
        ("--device cuda:99", "there is no cuda:99"),
        ("--test one two three four", "--test takes SRC TGT [LANG]"),
    ],
)
def test_a_bad_setting_is_named(refused, data, tmp_path, extra, message):
    assert message in refused(*train_arguments(data, tmp_path / "run", *extra.split()))


@pytest.mark.parametrize(
    ("line", "message"), [("[eal", "is not valid TOML"), ("eal.rate = 1", "setting 'eal.rate'")]
)
def test_a_bad_settings_file_is_named(refused, data, tmp_path, line, message):
    config = write(tmp_path / "mine.toml", [line])
    error = refused(*train_arguments(data, tmp_path / "run", "--config", config))
    assert str(config) in error
    assert message in error


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(eal, capsys, command):
    with pytest.raises(SystemExit, match="0"):
        eal(command, "--help")
    assert f"usage: eal {command}" in capsys.readouterr().out

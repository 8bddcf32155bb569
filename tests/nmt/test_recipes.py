import json

import pytest

from eal_nmt import recipes
from eal_nmt.settings import Settings
from eal_nmt.system.errors import UserError
from eal_nmt.training.origins import for_ranks
from eal_nmt.transformer import Transformer
from tests.nmt.support import rows, train_arguments, write

PAPERS = [name for name in recipes.RECIPES if name.startswith(("iwslt", "wmt"))]


def values_of(name):
    return recipes.with_preset(recipes.read_recipe(name))


@pytest.mark.parametrize("name", PAPERS)
def test_a_recipe_has_the_papers_settings(name):
    model, data, train, eal, _ = vars(Settings.from_values(values_of(name))).values()
    sizes = {"base": (512, 2048, 8, 0.1), "big": (1024, 4096, 16, 0.3)}
    size = sizes.get(name.split("-")[-1], (512, 1024, 4, 0.3))
    assert (model.width, model.ffn_width, model.heads, model.dropout) == size
    assert (model.encoder_layers, model.decoder_layers, model.norm) == (6, 6, "post")
    assert (data.subwords, data.max_tokens) == ((32000, 300) if "wmt" in name else (10000, 512))
    assert (train.batch_tokens, train.update_batches, train.warmup) == (4096, 8, 8000)
    assert train.learning_rate == pytest.approx((model.width * 8000) ** -0.5, rel=2e-3)
    assert (train.optimizer, train.average) == ("adam", 0)
    assert (eal.warmup, eal.layer, eal.ratio, eal.gamma, eal.kl) == (20000, 4, 0.2, 0.1, 0)


@pytest.mark.full
@pytest.mark.parametrize("name", [*PAPERS, "multi30k-tok"])
def test_a_recipe_trains_at_its_full_size(eal, data, tmp_path, name):
    files = [data / "test.src", data / "test.tgt"]
    given = "--recipe", name, "--max-updates", 2, "--eal-warmup", 1, "--set=train.update_batches=1"
    eal("train", "--train", *files, "--valid", *files, "--out", tmp_path, *given)
    assert 0 < rows(tmp_path)[-1]["eal_loss"] < 20
    for path in tmp_path.rglob("*.safetensors"):
        path.unlink()  # up to 2 GB each


def test_the_papers_recipe_scores_as_multi_bleu_and_fills_its_updates(eal, data, tmp_path):
    test = "--test", data / "test.src", data / "test.tgt"
    given = "--recipe", "wmt14-en-de-big", "--max-updates", 2, "--eal-warmup", 1, *test
    assert "|tok:none|" in eal(*train_arguments(data, tmp_path, *given, eal__layer=2)).out
    assert json.loads((tmp_path / "run.json").read_text())["settings"]["train.accumulate"] == 8


def test_an_update_keeps_its_size_on_any_number_of_ranks():
    values = values_of("paper")
    assert [for_ranks({}, values, ranks).train.accumulate for ranks in (1, 2, 8)] == [8, 4, 1]
    for extra, ranks in (({}, 3), ({"train.accumulate": 2}, 8)):
        with pytest.raises(UserError, match="update_batches is 8"):
            for_ranks({}, values | extra, ranks)


def test_a_users_file_builds_on_a_recipe(tmp_path):
    config = write(tmp_path / "a.toml", ['recipe = "paper"', "eal.layer = 2"])
    assert recipes.gather(None, None, config, {}).expanded == values_of("paper") | {"eal.layer": 2}


def test_the_multi30k_recipe_has_under_3m_parameters():
    settings = Settings.from_values(values_of("multi30k-tok"))
    assert sum(p.numel() for p in Transformer(settings.model, 10_000).parameters()) < 3e6

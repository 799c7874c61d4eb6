"""Photographs through a frozen backbone. A tiny Vision Transformer takes DINOv2's place."""

import dataclasses
import json
import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from flax import traverse_util
from PIL import Image
from safetensors.numpy import save_file

import uqjax
from uqjax import registry
from uqjax.api import backbones
from uqjax.errors import MissingFileError, UsageError
from uqjax.methods.frozen import Frozen
from uqjax.nets import pretrained, vit
from uqjax.study import features
from uqjax.study.display import Display
from uqjax.types import Dataset, Split

OPTIONS = {"methods": "deterministic", "num_seeds": 1, "trials": 1, "epochs": 150, "quiet": True}

pytestmark = [pytest.mark.filterwarnings("ignore::uqjax.DataWarning"), pytest.mark.slow]


def tiny(weights="lvd142m"):
    return vit.VisionTransformer(16, 1, 2, weights=weights)


def save_weights(network, path):
    """Random weights, under PyTorch's names and in its layouts."""
    rng, image, tensors = np.random.default_rng(0), np.zeros((1, 56, 56, 3), np.float32), {}
    shapes = jax.eval_shape(network.init, jax.random.key(0), image)["params"]
    for (*scopes, leaf), like in traverse_util.flatten_dict(shapes).items():
        shape = (*like.shape[:-3:-1], *like.shape[:-2]) if leaf == "kernel" else like.shape
        values = (leaf in ("scale", "lambda1")) + rng.normal(0, 0.1, shape).astype(np.float32)
        tensors[".".join([*scopes, "weight" if leaf in ("kernel", "scale") else leaf])] = values
    save_file(tensors, path)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Holds `photos/` of two tints, and the cache. Downloads give the tiny network's weights."""
    root, rng = tmp_path_factory.mktemp("frozen"), np.random.default_rng(0)
    for i in range(60):
        (folder := root / "photos" / ("red", "green")[i % 2]).mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(0, 150, (32, 32, 3), np.uint8)
        pixels[..., i % 2] += 100
        Image.fromarray(pixels).save(folder / f"{i}.png")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UQJAX_CACHE_DIR", str(root / "cache"))
        patch.setattr(backbones, "_SIDE", 56)
        patch.setitem(registry._BUILT_IN["backbone"], "dinov2_small", tiny)
        patch.setattr(pretrained, "download", lambda _: root / "tiny.safetensors")
        save_weights(tiny(), root / "tiny.safetensors")
        yield root


@pytest.fixture(scope="module")
def done(root):
    return uqjax.compare(root / "photos", workdir=root / "run", ood=noise(), **OPTIONS)


def noise():
    return np.random.default_rng(1).integers(0, 255, (12, 32, 32, 3), np.uint8)


def test_photographs_get_the_frozen_backbone_and_detectors_but_no_attack(done):
    assert not done.failures
    config = json.loads((done.workdir / "config.json").read_text())
    assert (config["frozen"]["name"], config["backbone"]["name"]) == ("dinov2_small", "mlp")
    assert {"knn", "mahalanobis", "vim"} < set(done.results.query("task == 'ood'").score)
    assert "attack" not in set(done.results.task)
    page = (done.workdir / "report.html").read_text()
    assert "--need robustness" in page
    assert "frozen dinov2_small" in page


def test_a_pickled_predictor_takes_image_files_and_gives_the_stored_results(done, monkeypatch):
    stored = pickle.dumps(uqjax.load(done.workdir, "deterministic", score="knn"))
    monkeypatch.setattr(pretrained, "download", None)
    model = pickle.loads(stored)
    test = pd.read_csv(done.workdir / "splits.csv").query("split == 'test'").sort_values("position")
    found = model.predict(done.workdir.parent / "photos").set_index("file").loc[test.file]
    with np.load(done.workdir / "logits/deterministic/seed0/test.npz") as arrays:
        np.testing.assert_allclose(found.filter(like="p_"), np.exp(arrays["log_probs"]), atol=1e-4)
    assert found["class"].tolist() == [path.split("/")[-2] for path in test.file]
    assert found.knn.median() < model.predict(noise()).knn.min()


def test_attacks_move_pixels_and_no_feature_is_computed_twice(done, root, monkeypatch):
    monkeypatch.setattr(Frozen, "features", None)
    options = OPTIONS | {"methods": "linear", "need": "robustness", "ood": noise()}
    found = uqjax.compare(root / "photos", workdir=root / "attacked", **options)
    assert not found.failures
    attacked = found.results.query("task == 'attack' and metric == 'max_l2' and strength > 0")
    assert attacked.strength.item() > 4  # Longer than the features are, so a radius of pixels.
    assert attacked.value.item() == pytest.approx(attacked.strength.item(), rel=0.01)
    model = uqjax.load(found.workdir, "linear")
    x = model.preprocess(noise()[:2])
    gradient = jax.grad(lambda x: model.logits_fn(jax.random.key(0), x)[0, 0])(x)
    assert (gradient[0].all(), gradient[1].any(), gradient.shape) == (True, False, x.shape)


def test_without_weights_it_stops_and_names_the_ways_on(root, monkeypatch):
    def offline(repository):
        raise MissingFileError(f"Cannot download {repository}.")

    monkeypatch.setattr(pretrained, "download", offline)
    photos = 60, 32, 32, 3
    for name in (None, "dinov2_small"):
        with pytest.raises(MissingFileError, match=r"Cannot download.*--weights.*--backbone cnn"):
            backbones.Choice(name, None).frozen(photos)
    assert backbones.Choice(None, root / "tiny.safetensors").frozen(photos)


def test_only_colour_photographs_get_it_by_default(root):
    for shape in ((60, 32, 32, 1), (60, 8, 8, 3), (60, 32)):
        assert backbones.Choice(None, None).frozen(shape) == {}
    assert backbones.Choice("cnn", None).frozen((60, 32, 32, 3)) == {}
    with pytest.raises(UsageError, match="needs RGB or greyscale images"):
        backbones.Choice("resnet18", None).frozen((60, 32))


def test_a_study_refuses_to_attack_features(root):
    config = uqjax.load_config("half_moons:smoke")
    config.frozen = {"name": "dinov2_small"}
    with pytest.raises(UsageError, match=r"proxy_pgd attack.*config\.frozen"):
        uqjax.run(config, root / "study", quiet=True)


def test_every_fold_goes_through_the_frozen_backbone(root):
    x = np.random.default_rng(0).random((12, 56, 56, 3), np.float32)
    split = Split(x, np.arange(12) % 2)
    fold = Dataset("images", split, split, split, 2)
    frozen, folded = Frozen.of(tiny(), size=None), dataclasses.replace(fold, folds=[fold])
    found = features.of_dataset(folded, frozen, "tiny", Display(True))
    np.testing.assert_allclose(found.folds[0].test.x, frozen.features(x), atol=1e-5)

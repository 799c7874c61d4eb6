"""A comparison from end to end on a TFDS set, with copies of its images and a temperature."""

import io
import pathlib

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image
from scipy import special

import uqjax
from uqjax.cli import main
from uqjax.store.stored import StoredRun
from uqjax.study.trained import temperature

pytestmark = pytest.mark.slow


class UqjaxTints(tfds.core.GeneratorBasedBuilder):
    """Noise with a faint tint of its class. Each test image comes twice."""

    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        label = tfds.features.ClassLabel(names=["red", "green", "blue"])
        features = {"image": tfds.features.Image(shape=(3, 3, 3)), "label": label}
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, dl_manager):
        tested = 2 * [*range(200, 230)]
        return {
            "train": self._generate_examples(range(180)),
            "test": self._generate_examples(tested),
        }

    def _generate_examples(self, seeds):
        for key, seed in enumerate(seeds):
            pixels, png = np.random.default_rng(seed).integers(0, 200, (3, 3, 3)), io.BytesIO()
            pixels[..., seed % 3] += 40
            Image.fromarray(pixels.astype(np.uint8)).save(png, "PNG")
            yield key, {"image": io.BytesIO(png.getvalue()), "label": seed % 3}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    builder = UqjaxTints(data_dir=folder / "tfds", file_format="array_record")
    offline = tfds.download.DownloadConfig(try_download_gcs=False)
    builder.download_and_prepare(download_config=offline)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("TFDS_DATA_DIR", str(folder / "tfds"))
        patch.setenv("UQJAX_CACHE_DIR", str(folder / "cache"))
        patch.setattr(tfds, "builder", None)
        flags = "--methods deterministic --num-seeds 1 --trials 1 --epochs 8 --temperature"
        assert main(["compare", "tfds:uqjax_tints", *flags.split()]) == 0
        yield StoredRun.read(pathlib.Path("runs/uqjax_tints").resolve())


def test_the_loaded_model_gives_the_stored_scaled_probabilities(run):
    model = uqjax.load(run.folder, "deterministic")
    assert model.classes == ("red", "green", "blue")
    assert model.model.method.host.diagnose(model.model.weights)["temperature"] != 1
    with np.load(run.folder / "logits/deterministic/seed0/test.npz") as stored:
        found = model.model(uqjax.data.tfds("uqjax_tints").test.x).log_probs
        np.testing.assert_allclose(found, stored["log_probs"], atol=1e-5)
    assert len(model.predict("tfds:uqjax_tints")) == 60


def test_a_temperature_on_perfect_rows_is_no_more_confident_than_they_can_show():
    labels = np.arange(48) % 2
    log_probs = special.log_softmax(np.eye(2)[labels] * np.linspace(1, 9, 48)[:, None], axis=1)
    confidence = special.softmax(log_probs / temperature(log_probs, labels), axis=1).max(1)
    assert confidence.mean() == pytest.approx(49 / 50)


def test_copies_of_an_image_are_one_case_in_every_task(run):
    job = run.job("deterministic")
    for task, sizes in (("clean", [30]), ("pgd", [30]), ("held_out_class", [20, 10])):
        found = [row.outcomes for split, row in job.piece(task, 0).measured if split == "test"]
        assert found
        for outcomes in found:
            counts = [np.unique(g, return_counts=True)[1].tolist() for g in outcomes.groups]
            assert counts[: len(sizes)] == [[2] * size for size in sizes]

"""A work directory in each released format opens whole. Never regenerate these fixtures."""

import shutil

import numpy as np
import pytest

import uqjax
from uqjax import cli
from uqjax.store.stored import StoredRun
from uqjax.study.models import load_model

pytestmark = [pytest.mark.smoke, pytest.mark.slow]

NUM_JOBS = {"format_1": 12, "format_2": 13, "format_3": 17}


@pytest.fixture(params=NUM_JOBS)
def workdir(request, repository, tmp_path):
    archive = repository / f"tests/study/{request.param}.tar.xz"
    shutil.unpack_archive(archive, tmp_path, filter="data")
    return tmp_path / request.param


def test_its_report_is_drawn(workdir):
    assert cli.main(["report", str(workdir)]) == 0
    assert "sngp" in (workdir / "report.html").read_text()


def test_every_model_loads_and_gives_its_stored_logits(workdir):
    x = np.load(workdir / "test_inputs.npy")
    records = StoredRun.read(workdir).index["jobs"]
    assert len(records) == NUM_JOBS[workdir.name]
    for record in records:
        with np.load(workdir / record["logits"] / "seed0/test.npz") as stored:
            found = uqjax.predict(*load_model(workdir, record, seed=0), x)
            np.testing.assert_allclose(
                found.logits, stored["logits"], atol=2e-2, err_msg=record["method"]
            )


def test_its_study_has_nothing_left_to_do(workdir, rounds, no_figures):
    before = (workdir / "results.csv").read_bytes()
    assert not uqjax.run(workdir / "study.py", workdir, quiet=True).failures
    assert not rounds
    assert (workdir / "results.csv").read_bytes() == before

"""Columns of sentences. Unless a test asks for `data_dir`, a bag of words stands in for MiniLM."""

import sys
import zlib

import numpy as np
import pandas as pd
import pytest

import uqjax
from uqjax.api import recipes
from uqjax.cli import main
from uqjax.errors import DataWarning, MissingFileError, UsageError
from uqjax.estimators import Classifier
from uqjax.inputs import text
from uqjax.inputs.preparation import read_problem
from uqjax.methods import sentences

pytestmark = [pytest.mark.filterwarnings("ignore::uqjax.DataWarning"), pytest.mark.slow]

TOPICS = ["card", "loan", "app"]
TABLE = pd.DataFrame(
    {
        "query": [f"my {TOPICS[i % 3]} has failed {i} times, so help" for i in range(150)],
        "label": TOPICS * 50,
    }
)
STRANGE = [f"rain, snow or {i} hailstones tomorrow" for i in range(30)]
AWKWARD = ["", None, "🙂🙂", "我的卡还没有到", "Где моя карта?", "word " * 9000, "\ud83d half"]


@pytest.fixture
def embedded(monkeypatch, tmp_path):
    """Every text that the stand-in is asked for."""
    asked, vectors = [], np.random.default_rng(0).standard_normal((4096, sentences.WIDTH), "f")

    def embed(texts):
        asked.extend(texts)
        words = ([zlib.crc32(w.encode()) % len(vectors) for w in t.split(" ")] for t in texts)
        found = np.stack([vectors[each].sum(0) for each in words])
        return found / np.linalg.norm(found, axis=1, keepdims=True)

    monkeypatch.setenv("UQJAX_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(sentences, "embed", embed)
    monkeypatch.setattr(sentences, "weights", dict)
    monkeypatch.setattr(sentences, "tokenize", lambda t: [np.array([len(c) > 999 for c in t])] * 3)
    return asked


@pytest.mark.parametrize(
    ("pattern", "distinct", "expected"),
    [
        ("where is my card {}", 90, True),
        ("where is my card {}", 30, True),
        ("Oil Prices Rise As Storm {} Nears Coast", 90, True),
        ("我的卡还没有到{}", 90, True),
        ("neither agree nor disagree {}", 5, False),
        ("Braund{}, Mr. Owen Harris", 90, False),
        ("{} Baker Street, London", 90, False),
        ("https://example.org/a/b/c/d/e/{}", 90, False),
        ("Monday, 3 March 19{:02}", 90, False),
    ],
)
def test_free_text_is_told_from_names_and_categories(pattern, distinct, expected):
    column = pd.Series([pattern.format(i % distinct) for i in range(90)])
    assert text.is_free_text(column) is expected


def test_sentences_are_compared_cached_and_guarded(embedded, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(recipes, "BASELINES", ("prior", "linear"))
    TABLE.to_csv(data := tmp_path / "queries.csv", index=False)
    (ood := tmp_path / "strange.txt").write_text("\n".join(STRANGE))
    flags = f"--ood {ood} --methods linear --num-seeds 1 --workdir {tmp_path}/run"
    assert main(["compare", str(data), *flags.split()]) == 0
    assert f"the text 'query' through {sentences.MODEL}" in capsys.readouterr().out
    assert sorted(embedded) == sorted([*TABLE["query"], *STRANGE])
    assert main(["compare", str(data), *flags.split()]) == 0
    assert len(embedded) == 180

    cache, model = sorted((tmp_path / "cache").rglob("*")), uqjax.load(tmp_path / "run")
    assert model.predict([f"my {t} has failed" for t in TOPICS])["class"].tolist() == TOPICS
    assert model.predict(data).abstain.mean() < 0.3
    assert model.predict(ood).abstain.tolist() == [True] * 30
    with pytest.warns(DataWarning, match="1 of 7 texts are cut"):
        assert np.isfinite(model.predict(AWKWARD).confidence).tolist() == [True] * 7
    assert sorted((tmp_path / "cache").rglob("*")) == cache  # What is served is not kept.
    with pytest.raises(UsageError, match="sentences do not have"):
        uqjax.compare(TABLE, need="robustness", workdir=tmp_path / "other")


@pytest.mark.usefixtures("embedded")
def test_text_stands_beside_other_columns_and_is_never_one_hot():
    table = TABLE.assign(tag=[f"t{i}" for i in range(150)], amount=np.sin(TABLE.index))
    table.loc[3, "query"] *= 99
    for options, widths in (({"keep": ["query"]}, [384, 1]), ({"text": ["tag"]}, [384, 384, 1])):
        problem = read_problem(table, **options)
        assert [column.width for column in problem.encoder.columns] == widths
        assert any("1 of 150 texts are cut" in note for note in problem.notes)
    with pytest.raises(UsageError, match="no column 'qeury' to read as text"):
        read_problem(table, text=["qeury"])
    model = Classifier("linear").fit(TABLE["query"].tolist(), TABLE.label)
    assert model.predict(["my loan has failed"]).tolist() == ["loan"]


def test_a_failed_download_names_the_column(monkeypatch):
    def offline(texts):
        raise MissingFileError

    monkeypatch.setattr(sentences, "tokenize", offline)
    with pytest.raises(UsageError, match=r"'query' holds text.*--drop"):
        read_problem(TABLE)


@pytest.mark.usefixtures("data_dir")
def test_the_embeddings_are_those_of_transformers(peer, monkeypatch):
    monkeypatch.setitem(sys.modules, "torchvision", None)  # Unused, and may not load.
    peer("transformers")
    race = peer("experiments.benchmarks.text").run(8)["embeddings"]  # It checks to 1e-4.
    assert float(race) > 0


@pytest.mark.usefixtures("data_dir")
def test_the_real_encoder_takes_any_text():
    notes = []
    texts = ["Where is my card?", "my card has not come", "it will rain", *AWKWARD]
    x = text.Text("query", False).encode(pd.Series(texts, dtype=object), notes.append)
    np.testing.assert_allclose(np.square(x).mean(1), 1, rtol=1e-4)
    assert x[0] @ x[1] > x[0] @ x[2] + 0.3 * sentences.WIDTH
    assert "1 of 10 texts are cut" in notes[0]

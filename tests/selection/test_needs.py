import numpy as np
import pytest

from uqjax.papers import penrod_rule
from uqjax.selection import needs
from uqjax.tasks import Row

PGD = {"pgd": {"name": "pgd", "norm": "l2"}}


def evidence(nll=(0, 0), apart=None, robust=0.6, error=0.1, telling=None, seed=0):
    """Outcomes on 200 rows of varied difficulty. Pairs are for validation and for test."""
    rng, difficulty = np.random.default_rng(seed), np.random.default_rng(99).random((1, 200))
    wrong, found = np.tile(difficulty < error, (3, 1)), []
    for i, split in enumerate(("validation", "test")):
        losses = 5 * difficulty + nll[i] + 0.05 * rng.normal(size=(3, 200))
        survives = np.tile(difficulty < robust, (3, 1))
        rows = [
            (Row("clean", "nll", 0), "mean", [losses], 9.0),
            (Row("clean", "accuracy", 0), "mean", [~wrong], 0.5),
            (Row("attack", "accuracy", 0, "pgd", 1.0), "mean", [survives], 0.3),
        ]
        for score, gaps in (apart or {"max_softmax": (0, 0)}).items():
            inside = 1.0 * wrong if score == telling else rng.normal(size=(3, 200))
            both = [inside, rng.normal(gaps[i], size=(3, 100))]
            rows.append((Row("ood", "auroc", 0, "off_manifold", score=score), "auroc", both, 0.5))
            rows.append((Row("selective", "aurc", 0, score=score), "aurc", [inside, wrong], 0.5))
        found += [(split, *row) for row in rows]
    return found


@pytest.fixture
def rankings(made_up):
    def rank(times=None, **methods):
        jitter = 0.01 * np.random.default_rng(0).random(6)
        arrays = {name: {"timings": time + jitter} for name, time in (times or {}).items()}
        return needs.rankings(made_up(methods, arrays, dict.fromkeys(methods, PGD)))

    return rank


def test_equal_methods_have_no_clear_winner(rankings):
    found = rankings(a=evidence(), b=evidence(seed=1), c=evidence((1, 1)))["calibration"]
    assert found.contest.verdict == "no clear winner"
    assert found.contest.standings == {"a": "leading", "b": "leading", "c": "behind"}


def test_test_data_has_no_say_in_the_choice_of_method(rankings):
    _, (pick, _), contest = rankings(a=evidence((0, 1)), b=evidence((1, 0)))["calibration"]
    assert (pick.job.method, contest.verdict, contest.standings["b"]) == (
        "a",
        "no clear winner",
        "winner",
    )


def test_test_data_has_no_say_in_the_choice_of_score(rankings):
    _, [pick], contest = rankings(a=evidence(apart={"max_softmax": (0, 5), "energy": (5, 0)}))[
        "ood"
    ]
    assert (pick.score, contest.verdict, contest.above_chance) == (
        "energy",
        "only candidate",
        False,
    )
    assert pick.test.value == pytest.approx(0.5, abs=0.06)


def test_a_fast_method_that_is_often_wrong_does_not_win_on_cost(rankings):
    methods = {"a": evidence(error=0.3), "b": evidence(), "c": evidence()}
    _, entries, contest = rankings({"a": 1, "b": 2, "c": 9}, **methods)["cost"]
    assert (entries[0].job.method, contest.verdict) == ("b", "clear winner")
    close = rankings({"b": 2, "c": 2.2}, **methods)["cost"].contest
    assert close.standings == {"b": "leading", "c": "leading"}


def test_a_far_slower_method_is_behind_however_its_seeds_timings_scatter(made_up):
    run = made_up({name: evidence() for name in "abcdefghij"})
    for job, time in zip(run.jobs, [1] * 9 + [50], strict=True):
        for seed, drift in enumerate((0.8, 1, 1.2)):
            job.arrays("cost", seed)["timings"] = time * drift * np.linspace(1, 1.05, 6)
    standings = needs.rankings(run)["cost"].contest.standings
    assert [name for name, tier in standings.items() if tier == "behind"] == ["j"]


@pytest.mark.parametrize(("error", "score"), [(0.007, "max_softmax"), (0.3, "energy")])
def test_a_score_replaces_max_softmax_only_on_enough_errors(rankings, error, score):
    apart = {"max_softmax": (0, 0), "energy": (0, 0)}
    found = rankings(a=evidence(apart=apart, error=error, telling="energy"))
    assert found["selective"].entries[0].score == score


@pytest.mark.parametrize(
    ("codimension", "gaps", "robust", "verdicts"),
    [
        (0, (4, 0), 0.6, ["holds"]),
        (0, (0, 4), 0.6, ["fails"]),
        (0, (20, 20), 0.6, ["unclear"]),
        (5, (4, 4), 0.9, ["holds", "holds"]),
        (5, (4, 0), 0.6, ["fails", "fails"]),
        (5, (4, 1.19), 0.65, ["unclear", "unclear"]),
    ],
)
def test_the_papers_rule(rankings, codimension, gaps, robust, verdicts):
    found = rankings(
        duq=evidence(apart={"distance": (gaps[0],) * 2}),
        swag=evidence(apart={"pairwise_kl": (gaps[1],) * 2}, robust=robust, seed=1),
        deterministic=evidence(robust=0.0),
    )
    assert [claim.verdict for claim in penrod_rule.check(codimension, found)] == verdicts

"""Tasks on a linear model, for which the right answers are known."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import uqjax
from uqjax import attacks, methods, nets, tasks
from uqjax.tasks.proxy import tune_step
from uqjax.tasks.rows import with_intervals
from uqjax.tasks.subject import balanced_rows
from uqjax.types import Dataset, Method, Split

KEY = jax.random.key(0)


def predict(slope, key, x):
    """Class 1 lies to the right of the origin."""
    first = x.reshape(len(x), -1)[:, 0]
    return methods.from_samples(jnp.stack([jnp.zeros(len(x)), slope * first], axis=1)[None])


LINEAR = Method(None, None, None, predict, 0)


def subject(slope=2.0, size=2000, **options):
    """Every point is 1 from the boundary, on the right side."""
    y = np.arange(size) % 2
    split = Split(np.float32(np.column_stack([2 * y - 1, np.zeros(size)])), y)
    ood = {"near": np.float32([[0.1, 0]] * 5), "far": np.float32([[9, 0]] * 5)}
    dataset = Dataset("line", split, split, split, 2, ood)
    return tasks.Subject(LINEAR, np.float32(slope), dataset, KEY, **options)


def value(outcome, metric, **cells):
    wanted = {"metric": metric, **cells}.items()
    (row,) = (row for row in outcome.rows if wanted <= row._asdict().items())
    return row.value


@pytest.mark.smoke
def test_clean_metrics():
    outcome, p = tasks.clean()(subject(), KEY), 1 / (1 + np.exp(-2))
    found = [value(outcome, name) for name in ("accuracy", "nll", "brier", "ece")]
    assert found == pytest.approx([1, -np.log(p), 2 * (1 - p) ** 2, 1 - p], abs=1e-5)


def test_a_perfect_accuracy_still_has_an_interval():
    outcome = tasks.clean()(subject(size=20), KEY)
    outcome = outcome._replace(rows=[*with_intervals(outcome.rows, 10)])
    assert value(outcome, "accuracy_low") == pytest.approx(stats.beta.ppf(0.025, 20, 1))
    assert value(outcome, "accuracy_high") == 1


def test_ood_is_the_positive_class():
    outcome = tasks.ood()(subject(), KEY)
    assert value(outcome, "auroc", condition="near", score="max_softmax") == 1
    assert value(outcome, "auroc", condition="far", score="max_softmax") == 0
    assert value(outcome, "fpr95", condition="near", score="max_softmax") == 0


def test_perturbations_follow_the_papers_distribution():
    outcome = tasks.perturbation(strengths=(1.5,), axes=True, num_examples=None)(subject(), KEY)
    expected = 1 - (stats.norm.sf(1, 1.5, 0.5) + stats.norm.cdf(-1, 1.5, 0.5)) / 2
    on, off = (
        value(outcome, "accuracy", condition=f"{w}_manifold", strength=1.5) for w in ("on", "off")
    )
    assert on == pytest.approx(expected, abs=0.03)
    assert off == 1


def test_a_half_turn_swaps_the_corners_of_an_image():
    y = np.arange(8) % 2
    x = np.zeros((8, 4, 4, 1), np.float32)
    x[:, 0, 0, 0], x[:, -1, -1, 0] = 2 * y - 1, 1 - 2 * y
    turned = tasks.Subject(LINEAR, np.float32(2), Dataset("corners", *[Split(x, y)] * 3, 2), KEY)
    outcome = tasks.corruption(rotations=(180.0,), noises=(0.01,))(turned, KEY)
    assert value(outcome, "accuracy", condition="rotation", strength=0) == 1
    assert value(outcome, "accuracy", condition="rotation", strength=180) == 0
    assert value(outcome, "accuracy", condition="noise", strength=0.01) == 1


def test_an_attack_succeeds_just_past_the_exact_radius():
    outcome = tasks.attack(attacks.fgsm, "fgsm", strengths=(0.9, 1.1, 3.0), num_examples=16)(
        subject(), KEY
    )
    assert [value(outcome, "accuracy", strength=eps) for eps in (0, 0.9, 1.1)] == [1, 1, 0]
    alarms = [value(outcome, "undetected", strength=eps, score="max_softmax") for eps in (1.1, 3.0)]
    assert alarms == [0, 1]  # Past the mirror image, the wrong answer is the more confident.


def test_a_saturated_softmax_stops_the_plain_cross_entropy_alone():
    for loss, accuracy in (("ce", 0), ("plain_ce", 1)):
        fgsm = functools.partial(attacks.fgsm, loss=loss)
        outcome = tasks.attack(fgsm, "fgsm", strengths=(1.1,), num_examples=16)(subject(200), KEY)
        assert value(outcome, "accuracy", strength=1.1) == value(outcome, "unmoved") == accuracy


@pytest.mark.parametrize(
    ("readout", "accuracy"), [("mean_probability", 0), ("mean_logits", 1), ("one_draw", 1)]
)
def test_an_attack_sees_the_chosen_readout(readout, accuracy):
    def outvoted(slope, key, x):
        """Three samples are right. The first is so surely wrong that it rules the mean logits."""
        right = predict(slope, key, x).logits
        return methods.from_samples(jnp.concatenate([-10 * right, right, right, right]))

    voters = dataclasses.replace(subject(), method=LINEAR._replace(predict=outvoted))
    task = tasks.attack(attacks.fgsm, "fgsm", strengths=(2.0,), num_examples=16, readout=readout)
    assert value(task(voters, KEY), "accuracy", strength=2.0) == accuracy


def test_an_attack_on_predicted_labels_mends_mistakes():
    for true_labels in (True, False):
        options = {"strengths": (1.1,), "num_examples": 16, "true_labels": true_labels}
        outcome = tasks.attack(attacks.fgsm, "fgsm", **options)(subject(-2.0), KEY)
        assert value(outcome, "accuracy", strength=1.1) == (not true_labels)


def test_mistakes_in_an_attacks_settings_are_named():
    with pytest.raises(uqjax.UsageError, match="readout"):
        tasks.attack(attacks.fgsm, "fgsm", readout="mean")
    with pytest.raises(uqjax.UsageError, match="loss"):
        attacks.pgd(0.1, loss="dlr")
    with pytest.raises(uqjax.UsageError, match="needs a step_size"):
        tasks.proxy_pgd(raw_gradient=True)


def test_the_proxy_attack_transfers_and_reports_its_distance():
    plain = methods.deterministic(
        nets.MLP(()), 2, uqjax.Recipe(learning_rate=0.1, weight_decay=0.1, epochs=20)
    )
    task = tasks.proxy_pgd(strengths=(0.5, 1.5), steps=10, num_examples=32, num_queries=256)
    outcome = task(subject(plain=plain), KEY)
    assert value(outcome, "proxy_agreement") == 1
    for eps, accuracy in ((0.5, 1), (1.5, 0)):
        assert value(outcome, "accuracy", strength=eps) == accuracy
        assert value(outcome, "proxy_accuracy", strength=eps) == accuracy
        assert value(outcome, "l2", strength=eps) == pytest.approx(eps, abs=1e-4)

    # This proxy's gradient is shorter than 1, so raw steps fall short of the same radius.
    options = {"steps": 10, "step_size": 0.15, "num_examples": 32, "num_queries": 256}
    raw = tasks.proxy_pgd(strengths=(1.5,), raw_gradient=True, **options)(subject(plain=plain), KEY)
    assert 0 < value(raw, "l2") < 1


def test_the_step_is_tuned_to_the_set_accuracy():
    assert tune_step(lambda step: np.exp(-step), 0.35, longest=8.0) == pytest.approx(1.05, abs=0.04)


@pytest.mark.parametrize(("slope", "share"), [(2.0, 0), (0.0, 1)])
def test_zero_gradients_are_counted(slope, share):
    assert value(tasks.gradients()(subject(slope), KEY), "zero_gradients") == share


def test_a_model_that_predicts_nan_fails():
    with pytest.raises(FloatingPointError, match="NaN"):
        tasks.clean()(subject(np.nan), KEY)


def test_subsets_take_the_classes_in_turn():
    assert balanced_rows([0, 0, 0, 1, 2, 1], 5).tolist() == [0, 3, 4, 1, 5]


def test_an_attack_on_validation_data_has_the_shape_of_that_on_test_data():
    whole, seen = subject(size=50), []

    def factory(eps, bounds):
        return lambda key, logits_fn, x, y: seen.append(len(x)) or x * np.float32([-1, 1])

    few = Split(*(each[:7] for each in whole.dataset.validation))
    tested = dataclasses.replace(whole, dataset=dataclasses.replace(whole.dataset, validation=few))
    task = tasks.attack(factory, "flip", num_examples=20)
    _, outcome = task(tested, KEY), task(tested.on_validation(), KEY)
    assert (seen, value(outcome, "accuracy", strength=0.1)) == ([20, 20], 0)
    assert [len(x) for name, x in outcome.arrays.items() if name.endswith("x_adv")] == [7]

import keras
import numpy as np
import pytest

from cifar10.training.metric_estimator import MetricEstimator


def simulate_estimates(true_accuracies, image_count, split_size=10_000, seed=0):
    estimator, rng = MetricEstimator(split_size, {}), np.random.default_rng(seed)
    observed = rng.binomial(image_count, true_accuracies) / image_count
    return [estimator.update(step, image_count, 1 - x, x) for step, x in enumerate(observed, 1)]


def test_error_on_a_rising_curve_is_under_target():
    truth = 0.9 - 0.8 * (1 + np.arange(540) / 10) ** -0.7
    estimates = [simulate_estimates(truth, 20, seed=seed) for seed in range(8)]
    errors = (np.array([[x.metrics["accuracy"] for x in run] for run in estimates]) - truth)[:, 54:]
    assert np.sqrt(np.mean(errors**2)) < 0.025
    assert abs(errors.mean()) < 0.006  # the lag


def test_saturating_curve_is_not_overshot():
    truth = 0.975 - 0.3 * np.exp(-np.arange(195) / 45)
    estimates = [simulate_estimates(truth, 11, seed=seed)[-1] for seed in range(30)]
    assert np.mean([x.metrics["accuracy"] for x in estimates]) == pytest.approx(
        truth[-1], abs=0.003
    )


def test_standard_errors_match_the_spread_over_seeds():
    estimates = [simulate_estimates(np.full(60, 0.7), 20, seed=seed)[-1] for seed in range(200)]
    for name in ("loss", "accuracy"):
        spread = np.std([estimate.metrics[name] for estimate in estimates])
        reported = np.mean([estimate.standard_errors[name] for estimate in estimates])
        assert reported == pytest.approx(spread, rel=0.15)


def test_step_that_covers_the_split_is_not_smoothed():
    estimator = MetricEstimator(50, {})
    for step, accuracy in enumerate([0.1, 0.9, 0.2, 0.8, 0.3, 0.7], 1):
        assert estimator.update(step, 50, 1, accuracy).metrics["accuracy"] == accuracy


def test_early_outlier_never_drives_the_loss_negative():
    estimator, losses = MetricEstimator(10_000, {}), [4000, 900, 300, 40, *[2.0] * 30]
    estimates = [estimator.update(n, 7, x, 0.1).metrics["loss"] for n, x in enumerate(losses, 1)]
    assert min(estimates) == estimates[-1] == 2


def test_auc_is_computed_over_pooled_images():
    def compute_auc(logits, labels):
        return {"auc": float(keras.metrics.AUC(from_logits=True)(labels, logits[:, 0]))}

    rng, estimator = np.random.default_rng(0), MetricEstimator(10_000, {})
    labels = np.repeat(np.arange(600) % 2, 4)  # one class a step, for which no AUC is defined
    logits = rng.normal(labels)[:, None]
    for step, rows in enumerate(np.split(np.arange(2400), 600), 1):
        compute = compute_auc if step == 600 else lambda *_: {}
        actual = estimator.pool_metrics(step, logits[rows], labels[rows], compute)
    assert actual == pytest.approx(compute_auc(logits[-512:], labels[-512:]))
    assert actual["auc"] > 0.7

import numpy as np
import pytest

from cifar10.runs.history import downsample_history, plot_curves


def test_loss_axis_excludes_initial_outlier():
    curve = {"step": [1, 2, 3], "train_loss": [2.0, 1.0, 0.5], "test_loss": [4000.0, 1.2, 0.7]}
    figure = plot_curves({"run": [{name: np.array(values) for name, values in curve.items()}]})
    low, high = figure.axes[0].get_ylim()
    assert low <= 0.5
    assert 2 <= high < 4


def create_curve(accuracy, length=1000):
    full = np.where(np.arange(1, length + 1) % 333 == 0, accuracy + 0.05, np.nan)
    curve = {"step": np.arange(1.0, length + 1), "test_full_accuracy": full}
    constants = {"train_loss": 1, "test_accuracy": accuracy, "test_accuracy_stderr": 0.01}
    return downsample_history(curve | {k: np.full(length, v, float) for k, v in constants.items()})


@pytest.mark.parametrize(
    ("accuracies", "half_width"), [([0.5], 0.0196), ([0.4, 0.6], np.std([0.4, 0.6], ddof=1))]
)
def test_band_and_full_evaluation_markers(accuracies, half_width):
    axes = plot_curves({"run": [create_curve(accuracy) for accuracy in accuracies]}).axes[1]
    markers, line = axes.lines
    np.testing.assert_allclose(markers.get_xydata(), [[333, 0.55], [666, 0.55], [999, 0.55]])
    np.testing.assert_allclose(line.get_ydata(), 0.5)
    band = axes.collections[0].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == pytest.approx((0.5 - half_width, 0.5 + half_width), abs=1e-4)


def test_unfinished_seed_counts_only_where_it_has_points():
    line = plot_curves({"run": [create_curve(0.4, 100), create_curve(0.6)]}).axes[1].lines[-1]
    assert line.get_ydata()[[0, -1]].tolist() == pytest.approx([0.5, 0.6])

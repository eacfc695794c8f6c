import numpy as np
from helpers import create_image_set
from hypothesis import given
from hypothesis import strategies as st

from cifar10.config import load_config
from cifar10.training.metric_sampler import (
    MetricSampler,
    choose_metric_batch_size,
    create_stratified_order,
)
from cifar10.training.splits import create_splits


@given(st.lists(st.integers(0, 60), min_size=2, max_size=6).filter(any), st.data())
def test_every_part_of_the_order_has_the_classes_in_proportion(class_sizes, data):
    labels = np.repeat(range(len(class_sizes)), class_sizes)
    order = create_stratified_order(labels, seed=len(labels))
    assert sorted(order) == list(range(len(labels)))
    start, stop = sorted(data.draw(st.integers(0, len(labels))) for _ in range(2))
    counts = np.bincount(labels[order[start:stop]], minlength=len(class_sizes))
    assert np.abs(counts - np.divide(class_sizes, len(labels)) * (stop - start)).max() < 4


@given(st.integers(1, 20), st.integers(0, 10**6))
def test_consecutive_steps_repeat_no_image_within_a_pass(batch_size, first_step):
    sampler = MetricSampler(load_config("demo"), create_splits(create_image_set(train=61), 0), 4)
    steps = range(first_step, first_step + 61 // batch_size)
    rows = np.concatenate([sampler.take_sample("train", batch_size, step).rows for step in steps])
    assert len(set(rows)) == len(steps) * batch_size


def test_small_network_on_a_gpu_gets_more_images():
    config = load_config("resnet20")
    on_cpu = choose_metric_batch_size(config, 64_000)
    assert choose_metric_batch_size(config, 64_000, 270_000) > 20 * on_cpu
    assert choose_metric_batch_size(config, 64_000, 36_000_000) == on_cpu

import numpy as np
import pytest
from helpers import build_input_pipeline, create_image_set
from hypothesis import given
from hypothesis import strategies as st

from cifar10.config import load_config


@pytest.mark.parametrize(("image_count", "steps"), [(300, 1), (1100, 1), (1500, 2), (10_000, 12)])
def test_partial_candidate_batch_is_kept_if_it_fills_a_batch(image_count, steps):
    pipeline = build_input_pipeline(load_config("quick"), create_image_set(train=image_count))
    assert pipeline.length.steps_per_epoch == steps
    assert len(pipeline.select_rows(steps - 1, np.ones(image_count))) == min(image_count, 400)


@given(st.integers(2, 70), st.sampled_from([0, 0.3]))
def test_epoch_has_no_undersized_batch_or_repeated_image(batch_size, skip_fraction):
    overrides = {"train.batch_size": batch_size, "train.skip_easiest": skip_fraction}
    pipeline = build_input_pipeline(
        load_config("resnet18", overrides.items()), create_image_set(train=61)
    )
    batches = [
        pipeline.select_rows(step, np.ones(61)) for step in range(pipeline.length.steps_per_epoch)
    ]
    assert min(map(len, batches)) >= min(batch_size, 61) // 2
    rows = np.concatenate(batches).tolist()
    assert len(rows) == len(set(rows))
    assert skip_fraction or len(rows) == 61

import numpy as np
from helpers import create_tinted_images
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import data_utils
from data_utils import Dataset
from data_utils.holdout import content_ids, hold_out, hold_out_by_position, hold_out_share

IMAGES, LABELS = create_tinted_images(600)


def held(split, rows):
    return set(split(Dataset(image=IMAGES[rows], label=LABELS[rows], row=rows))[1]["row"].tolist())


@given(st.integers(0, 1000), st.integers(150, 900))
def test_split_assignment_is_independent_of_other_images(seed, count):
    rows = np.random.default_rng(seed).integers(600, size=count)  # reordered, with duplicates
    everything = held(hold_out_share, np.arange(600))
    assert 40 < len(everything) < 80
    assert held(hold_out_share, rows) == everything & set(rows.tolist())


@given(st.lists(st.integers(1, 60), min_size=2, max_size=6), st.floats(0, 0.5), st.booleans())
def test_fixed_size_holdout_is_stratified_partition(sizes, share, by_position):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    count = min(int(share * len(labels)), len(labels) - len(sizes))
    whole = Dataset(image=IMAGES[: len(labels)], label=labels)
    rest, aside = (hold_out_by_position if by_position else hold_out)(whole, count)
    assert len(aside) == count
    assert sorted([*rest.rows, *aside.rows]) == list(range(len(labels)))
    assert set(rest["label"]) == set(labels)
    fair = np.array(sizes) * count / len(labels)
    assert np.abs(np.bincount(aside["label"], minlength=len(sizes)) - fair).max() <= len(sizes) / 2


def test_fixed_size_holdout_ignores_order_and_groups_duplicates():
    assert held(lambda x: hold_out(x, 50), np.arange(600)[::-1]) == held(
        lambda x: hold_out(x, 50), np.arange(600)
    )
    rows = np.arange(200) // 2
    rest, aside = hold_out(Dataset(image=IMAGES[rows], label=LABELS[rows], row=rows), 10)
    assert not set(rest["row"]) & set(aside["row"])


def test_content_id_is_independent_of_image_size(tmp_path):
    for n, (side, suffix) in enumerate([(32, "png"), (50, "png"), (700, "jpg")]):
        (tmp_path / f"set/{n}").mkdir(parents=True)
        Image.fromarray(IMAGES[n]).resize((side, side)).save(f"set/{n}/1.{suffix}")
    np.savez("set.npz", x=IMAGES[:1], y=[0])
    ids = [content_ids(data_utils.load("set", size).train).tolist() for size in (16, 32, 300)]
    assert ids[0] == ids[1] == ids[2]
    assert content_ids(data_utils.load("set.npz", 48).train)[0] == ids[0][0]

import numpy as np
import pytest
from helpers import create_tinted_images
from hypothesis import given
from hypothesis import strategies as st

from data_utils import DataError, Dataset, Loader, Lookup, OneHot, Tokenizer, Vocab, load
from data_utils.transforms import AlternatingFlip, RandomCrop


@given(st.integers(1, 200), st.integers(1, 50), st.integers(0, 2**32), st.booleans())
def test_epoch_visits_every_row_once(count, size, seed, drop_last):
    batches = list(Dataset(row=range(count)).batches(size, seed=seed, epoch=3, drop_last=drop_last))
    rows = [row for batch in batches for row in batch["row"]]
    assert len(rows) == len(set(rows)) == count - drop_last * (count % size)
    assert all(len(batch["row"]) == size for batch in batches[:-1])


def test_shuffle_order_depends_on_epoch_and_seed():
    data = Dataset(row=range(50))
    orders = {tuple(Loader(data, 50, seed=seed).rows(step)) for seed in (0, 1) for step in range(3)}
    assert len(orders) == 6


@given(st.permutations(range(8)))
def test_batch_depends_only_on_seed_and_step(steps):
    images, labels = create_tinted_images(10)
    data = Dataset(image=images, label=labels).map(RandomCrop(padding=4)).map(OneHot(3), "label")
    in_order = [Loader(data, 4, seed=5).batch(step) for step in range(8)]
    loader = Loader(data, 4, seed=5)
    for step in steps:
        batch = loader.batch(step)
        assert (batch["image"] == in_order[step]["image"]).all()
        assert (batch["label"] == np.eye(3)[labels[loader.rows(step)]]).all()


def test_alternating_flip_yields_both_orientations():
    images, _ = create_tinted_images(300, size=4)
    data = Dataset(image=images, row=range(300)).map(AlternatingFlip())
    plain = np.zeros((2, 300), bool)
    for epoch in (0, 1):
        for batch in data.batches(3, seed=1, epoch=epoch):
            plain[epoch, batch["row"]] = (batch["image"] == images[batch["row"]]).all((1, 2, 3))
    assert (plain[0] != plain[1]).all()
    assert 120 < plain[0].sum() < 180


def test_text_is_tokenized_to_ids():
    data = Dataset(text=["b a b", "c b a", "a"]).map(Tokenizer(str.split), "text")
    vocab = Vocab.from_dataset(data, "text", special_tokens=["<unk>"])
    assert vocab.ids == {"<unk>": 0, "a": 1, "b": 2, "c": 3}
    even, short = data.map(Lookup(vocab), "text").batches(2, shuffle=False)
    assert (even["text"].tolist(), short["text"].tolist()) == ([[2, 1, 2], [3, 2, 1]], [[1]])
    ragged = Lookup(vocab, "<unk>")([["z"], ["a", "c"]])
    assert [row.tolist() for row in ragged] == [[0], [1, 3]]
    with pytest.raises(DataError, match="'z'"):
        Lookup(vocab)(["z"])


def test_demo_data_is_stable():
    """A run remembers this fingerprint, and would refuse to resume on any other."""
    assert load("demo").fingerprint == "56d5e99feec933c6"

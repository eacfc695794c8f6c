"""Text columns: tokens, a vocabulary, and ids. Class names become labels the same way."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from data_utils.errors import DataError

if TYPE_CHECKING:
    from data_utils.dataset import Dataset


class Vocab:
    """Numbers tokens in the order given."""

    def __init__(self, tokens: Iterable[str]) -> None:
        self.ids = {token: index for index, token in enumerate(dict.fromkeys(tokens))}

    @classmethod
    def from_dataset(
        cls, dataset: Dataset, column: str, special_tokens: Iterable[str] = ()
    ) -> Vocab:
        """The special tokens, then a column's tokens from most to least frequent, ties by name."""
        counts: Counter[str] = Counter()
        for batch in dataset.batches(1024, shuffle=False):
            for row in batch[column]:
                counts.update(np.ravel(row).tolist())
        return cls([*special_tokens, *sorted(counts, key=lambda token: (-counts[token], token))])

    def __len__(self) -> int:
        return len(self.ids)


class Tokenizer:
    """Splits each text of a batch with `function`, into one list of tokens a row."""

    def __init__(self, function: Callable[[str], Iterable[str]] = str.split) -> None:
        self.function = function

    def __call__(self, texts: Iterable[str]) -> np.ndarray:
        return np.fromiter((list(self.function(str(text))) for text in texts), object)


class Lookup:
    """Turns tokens into ids, keeping the shape. Unknown ones become `unknown_token`, if given."""

    def __init__(self, vocab: Vocab, unknown_token: str | None = None) -> None:
        self.vocab = vocab
        self.unknown_token = unknown_token

    def __call__(self, rows: Iterable) -> np.ndarray:
        ids = [self._id(row) if np.isscalar(row) else self(row) for row in rows]
        ragged = len({len(row) for row in ids if isinstance(row, np.ndarray)}) > 1
        return np.fromiter(ids, object) if ragged else np.array(ids, np.int64)

    def _id(self, token: Any) -> int:
        known = token if token in self.vocab.ids else self.unknown_token
        if known is None or known not in self.vocab.ids:
            raise DataError(f"{token!r} is not in the vocabulary. Add it, or an unknown_token.")
        return self.vocab.ids[known]

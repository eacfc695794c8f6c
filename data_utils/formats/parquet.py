"""Hugging Face's Parquet files: a column of image files and a column of labels."""

import itertools
import json
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from data_utils.errors import DataError, reading
from data_utils.formats.contents import Contents, Found, Split, png_files
from data_utils.formats.splits import by_split
from data_utils.images import Encoded
from data_utils.imageset import ImageSet
from data_utils.labels import number_labels

log = logging.getLogger(__name__)

_ROWS_PER_GROUP = 1000


def _files(path: Path) -> list[Path]:
    if path.is_file():
        return [path] if path.suffix.lower() == ".parquet" else []
    # Only where Hugging Face puts them: searching a tree of images would be slow.
    folders = [path, path / "plain_text", path / "data"]
    folders += [path / "plain_text" / split for split in ("train", "test", "validation")]
    return sorted(file for folder in folders for file in folder.glob("[!.]*.parquet"))


def _check_shards(group: list[Path]) -> None:
    if (found := re.search(r"\d+-of-(\d+)", group[0].name)) and len(group) < int(found[1]):
        raise DataError(
            f"{group[0]} is one of {int(found[1])} files, but some are gone. Fetch them."
        )


def find(path: Path) -> Found | None:
    if not (files := _files(path)):
        return None
    groups = by_split(path, files)
    for group in groups if path.is_dir() else ():
        _check_shards(group)

    def read(coarse: bool = False) -> Contents:
        tables = [[_Table(file, coarse) for file in group] for group in groups]
        columns = [np.concatenate([table.labels for table in group]) for group in tables]
        if len(columns) > 1 and (columns[1] == -1).all():
            log.warning("Left out %s: it has no labels.", groups[1][0])
            columns.pop()
        named = {
            " + ".join(map(str, g)): column for g, column in zip(groups, columns, strict=False)
        }
        names, labels = number_labels(named, tables[0][0].class_names)
        images = (itertools.chain.from_iterable(map(_Table.images, group)) for group in tables)
        splits = (Split(ids, encoded=files) for ids, files in zip(labels, images, strict=False))
        other = (lambda: read(True)) if tables[0][0].has_coarse else None
        return Contents("parquet", names, *splits, coarse=other)

    return Found([file for group in groups for file in group], read)


def _arrow() -> Any:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError as error:
        raise DataError(
            "Parquet files need pyarrow. Run: uv sync --extra parquet (or pip install pyarrow)"
        ) from error
    return pyarrow


class _Table:
    def __init__(self, path: Path, coarse: bool) -> None:
        self.path = path
        with reading(path, "Parquet"), _arrow().parquet.ParquetFile(path) as file:
            schema = file.schema_arrow
            self.has_coarse = "coarse_label" in schema.names
            self.image_column = self._column(schema.names, "img", "image")
            label_column = (
                "coarse_label"
                if coarse
                else self._column(schema.names, "label", "labels", "fine_label")
            )
            labels = file.read([label_column])[label_column]
            if labels.null_count:
                raise DataError(f"{path} has rows with no label. Label or remove them.")
            self.labels = labels.to_numpy()
            notes = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
            feature = notes.get("info", {}).get("features", {}).get(label_column, {})
            self.class_names = [str(name) for name in feature.get("names", [])] or None

    def _column(self, present: list[str], *wanted: str) -> str:
        for name in present:
            if name.lower() in wanted:
                return name
        raise DataError(f"{self.path} has the columns {present}. Name one {' or '.join(wanted)}.")

    def images(self) -> Iterator[Encoded]:
        with reading(self.path, "Parquet"), _arrow().parquet.ParquetFile(self.path) as file:
            batches = file.iter_batches(_ROWS_PER_GROUP, columns=[self.image_column])
            for row, cell in enumerate(cell for batch in batches for cell in batch[0].to_pylist()):
                content = cell["bytes"] if isinstance(cell, dict) else cell
                if not isinstance(content, bytes):
                    raise DataError(
                        f"{self.path}, row {row}, holds no image file. Embed the images."
                    )
                yield Encoded(f"{self.path}, row {row},", content)


def write(data: ImageSet, folder: Path) -> None:
    arrow = _arrow()
    label = {"names": list(data.class_names), "_type": "ClassLabel"}
    notes = {"info": {"features": {"img": {"_type": "Image"}, "label": label}}}
    image = arrow.struct({"bytes": arrow.binary(), "path": arrow.string()})
    schema = arrow.schema(
        {"img": image, "label": arrow.int64()}, {"huggingface": json.dumps(notes)}
    )
    folder.mkdir()
    for name, split in data.splits().items():
        rows = ({"img": {"bytes": content}, "label": label} for content, label in png_files(split))
        with arrow.parquet.ParquetWriter(folder / f"{name}-00000-of-00001.parquet", schema) as file:
            while group := list(itertools.islice(rows, _ROWS_PER_GROUP)):
                file.write_table(arrow.Table.from_pylist(group, schema))

"""Locates and reads a backbone's pretrained weights. No pickle is ever read."""

import hashlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load_file

from cifar10.errors import InputError
from cifar10.models.spec import PretrainedSource
from data_utils.errors import reading

_FILE_NAME = "model.safetensors"


class PretrainedFile(NamedTuple):
    path: Path
    label: dict[str, str]  # the source and its hash, for run.json and result.json
    arrays: dict[str, np.ndarray]


def read_pretrained_file(source: PretrainedSource, local_path: str | None) -> PretrainedFile:
    if local_path:
        path, label = Path(local_path), {"source": Path(local_path).name}
    else:
        path = _download_weights(source.repository)
        label = {"source": source.repository, "licence": source.license}
    with reading(path, "model.weights", "Correct the path."), open(path, "rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    with reading(path, "safetensors", f"Give the model's {_FILE_NAME}; a pickle is not read."):
        return PretrainedFile(path, label | {"sha256": digest}, load_file(path))


def _download_weights(repository: str) -> Path:
    import huggingface_hub

    if isinstance(cached := huggingface_hub.try_to_load_from_cache(repository, _FILE_NAME), str):
        return Path(cached)
    try:
        return Path(huggingface_hub.hf_hub_download(repository, _FILE_NAME))
    except Exception as error:  # the client has many exception types
        raise InputError(
            f"The weights of {repository} are not cached, and the download failed "
            f"({type(error).__name__}). Go online once; or download https://huggingface.co/"
            f"{repository}/resolve/main/{_FILE_NAME} elsewhere, and name it as model.weights=..."
        ) from error

"""A run directory: its files, its lock, and whether a config may resume it."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import filelock
import pydantic

import data_utils
from cifar10 import user_code
from cifar10.config import Config, identity, loading, yaml_text
from cifar10.config.identity import IMPORTED_CODE_KEY, LENGTH_KEYS, list_code_references
from cifar10.config.loading import Override, map_references
from cifar10.config.schema import VARIANTS
from cifar10.errors import InputError
from cifar10.models.spec import get_model_spec
from cifar10.runs import trust
from cifar10.runs.checkpoints import Checkpoint, CheckpointManager
from cifar10.runs.metadata import Conventions, RunMetadata, read_json, read_metadata
from cifar10.runs.migration import migrate_config
from cifar10.terminal import format_train_command
from data_utils.files import move, replacing

_RESERVED_NAMES = (
    *("config.yaml", "result.json", "metrics.csv", "model.keras", "checkpoints"),
    *("train", "test", "validation", "summary", "evaluation", "own-code", "earlier"),
    *("network.json", "curves.png", "summary.txt", "trained-on.npz"),
)


def open_config(
    source: str | os.PathLike, overrides: Iterable[Override] = (), trust_code: bool = False
) -> Config:
    """From a recipe, a YAML file or a run directory, for a command that runs the code it names."""
    path = loading.locate_config(source)
    if path.name == "config.yaml" and (directory := RunDirectory(path.parent, trust_code)).exists():
        config = directory.read_config(overrides)
        stored = list_code_references(directory.read_config())
        is_resume = config.run_dir == directory.path
        for reference in identity.list_training_code(config) if is_resume else ():
            if reference in stored and directory.has_code_changed(reference):
                raise InputError(
                    f"{user_code.get_file(reference)}, or a file that it imports, has changed "
                    f"since {directory.path} started. Restore it from that run's own-code "
                    "directory, or train your config with a new run.dir=..."
                )
        directory.check_trust([name for name in list_code_references(config) if name in stored])
    else:
        config = loading.load_config(path, overrides)
    get_model_spec(config.model.name)  # rejects an unknown name
    return config


class RunDirectory:
    def __init__(self, path: Path, trust_code: bool = False) -> None:
        self.path, self.trust_code = path, trust_code
        self.architecture_path = path / "network.json"
        self.checkpoints = CheckpointManager(path / "checkpoints")
        self.model_path = path / "model.keras"
        self._metadata_path = path / "run.json"
        self._result_path = path / "result.json"

    def exists(self) -> bool:
        return self._metadata_path.exists()

    def read_metadata(self) -> RunMetadata:
        metadata = read_metadata(self.path)
        # A setting that is newer than the run had its default value.
        tree = {section: {"name": metadata.settings.get(f"{section}.name")} for section in VARIANTS}
        tree["data"] = {"validation_size": metadata.settings.get("data.validation_size")}
        with contextlib.suppress(pydantic.ValidationError):
            defaults = identity.get_training_settings(Config.model_validate(tree))
            metadata.settings = defaults | metadata.settings
        return metadata

    def has_started(self) -> bool:
        """Whether a checkpoint was ever saved. Before that, there is nothing to protect."""
        return self.exists() and bool(
            self.read_metadata().has_checkpoint or self.checkpoints.list_paths()
        )

    def read_conventions(self) -> Conventions:
        return self.read_metadata().conventions if self.has_started() else Conventions()

    def read_config(self, overrides: Iterable[Override] = ()) -> Config:
        self.read_metadata()  # rejects a newer format before its unknown settings can confuse
        tree = migrate_config(loading.read_tree(path := self.path / "config.yaml")[0])
        tree = map_references(tree, lambda name: user_code.fall_back_to_copy(name, self.path))
        tree["run"] = tree.get("run", {}) | {"dir": str(self.path)}
        # All keys count as set by the user, even those newer than the run, so that no rule applies.
        all_keys = set(identity.flatten_settings(loading.resolve_config(tree, set(), (), path)))
        return loading.resolve_config(tree, all_keys, overrides, path)

    def check_trust(self, references: list[str]) -> None:
        if not self.trust_code:
            trust.check_trusted(self.path, references)

    def has_code_changed(self, reference: str) -> bool:
        """Whether the file, or one that it imports, differs from what the run was trained with."""
        metadata, versions = self.read_metadata(), [user_code.format_version(reference)]
        versions += user_code.format_imported_versions(reference) if metadata.tracks_imports else []
        settings = json.dumps(metadata.settings, ensure_ascii=False)
        return not all(version in settings for version in versions)

    def read_result(self) -> dict[str, Any] | None:
        if not self._result_path.exists():
            return None
        return read_json(self._result_path, "Remove it, and train the run again to rewrite it.")

    def check_has_model(self, best: bool = False) -> None:
        self.read_metadata()
        if best and not self.checkpoints.best_path.exists():
            raise InputError(
                f"{self.path} has no best checkpoint: that needs data.validation_size."
            )
        if not (self.checkpoints.list_paths() or (self.read_result() and self.model_path.exists())):
            command = format_train_command(self.path)
            raise InputError(f"{self.path} has no checkpoint yet. Run: {command}")

    def load_data(self, config: Config) -> data_utils.ImageSet:
        """The config's data. Where it names none, the copy that the run used before comes first."""
        path, metadata = config.data.path, self.read_metadata() if self.exists() else None
        is_unnamed = not path and not os.environ.get("CIFAR10_DATA")
        if metadata and is_unnamed and os.path.exists(metadata.data_source):
            path = metadata.data_source
        data = data_utils.load(path, config.data.image_size, config.data.labels)
        if metadata and self.read_conventions().keep_empty_classes:
            names = metadata.class_names
            return data.with_classes(names) if set(data.class_names) < set(names) else data
        return data

    def read_finished_result(self, expected: RunMetadata) -> dict[str, Any] | None:
        """The result, if `expected` has finished here. Rejects a directory that is not its own."""
        if not self.exists():
            taken = [name for name in _RESERVED_NAMES if os.path.lexists(self.path / name)]
            if taken and not self.exists():  # another process may have started meanwhile
                raise InputError(
                    f"{self.path} is not a run directory, and a run would overwrite its "
                    f"{taken[0]}. Choose another with run.dir=..."
                )
            return None
        metadata = self.read_metadata()
        if self.has_started() and (changes := _format_changes(metadata, expected)):
            raise InputError(
                f"{self.path} was trained with other settings or data:\n{changes}\n"
                f"Resume it unchanged ({format_train_command(self.path)}), or start a new run with "
                "run.dir=... To start that from these weights, add run.init_from=..."
            )
        return self.read_result() if metadata.total_steps == expected.total_steps else None

    def lock(self) -> contextlib.AbstractContextManager:
        """The operating system releases the lock when the process dies, however it dies."""
        lock = filelock.FileLock(self.path / ".cifar10.lock", blocking=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            return lock.acquire()
        except filelock.Timeout as error:
            raise InputError(
                f"Another process is already training in {self.path}. "
                "Wait for it, stop it, or choose another directory with run.dir=..."
            ) from error
        except OSError as error:
            raise InputError(f"run.dir: cannot write to {self.path} ({error.strerror}).") from error

    def read_resume_checkpoint(self) -> Checkpoint | None:
        if (checkpoint := self.checkpoints.read_latest()) is None and self.has_started():
            raise InputError(
                f"{self.checkpoints.directory} has lost its checkpoints. Restore them, or start "
                "again in a new directory with run.dir=..."
            )
        return checkpoint

    def start(self, config: Config, metadata: RunMetadata, step: int, architecture: str) -> None:
        """Create or update the files that describe the run, for training from `step`."""
        if step:
            stored = self.read_metadata()
            if metadata.total_steps > stored.total_steps:
                self._archive_result(stored.total_steps)
                stored.extended_at.append(step)
            history = stored.model_dump(include={"extended_at", "auto_config"})
            metadata = metadata.model_copy(update=history | {"has_checkpoint": True})
        settings = config.replace_settings("run", dir=None).model_dump(mode="json")
        files = [
            (self._metadata_path, json.dumps(metadata.model_dump(), indent=2)),
            (self.path / "config.yaml", yaml_text.dump(settings)),
        ]
        # The process may die between the two. A new directory must first be marked as a run's;
        # an extended run must keep a config that it accepts.
        for path, content in reversed(files) if step else files:
            write_text(path, content)
        references = list_code_references(config)
        trust.mark_trusted(references, architecture)
        if architecture:
            write_text(self.architecture_path, architecture)
        else:
            self.architecture_path.unlink(missing_ok=True)
        for target, source in user_code.plan_copies(references, self.path).items():
            with replacing(target) as temporary_path:
                shutil.copyfile(source, temporary_path)
        self.checkpoints.clear_after(step)

    def _archive_result(self, total_steps: int) -> None:
        archive_directory = self.path / "earlier" / f"step-{total_steps}"
        for path in filter(Path.exists, (self._result_path, self.model_path)):
            archive_directory.mkdir(parents=True, exist_ok=True)
            move(path, archive_directory / path.name)

    def save_checkpoint(self, checkpoint: Checkpoint, keep_count: int) -> None:
        if checkpoint.counters.step == 0:
            return
        self.checkpoints.save(checkpoint, keep_count)
        if not (metadata := self.read_metadata()).has_checkpoint:
            metadata.has_checkpoint = True
            write_text(self._metadata_path, json.dumps(metadata.model_dump(), indent=2))

    def write_result(self, result: dict[str, Any]) -> None:
        write_text(self._result_path, json.dumps(result, indent=2) + "\n")


def _format_changes(old: RunMetadata, new: RunMetadata) -> str:
    ignored = LENGTH_KEYS if old.tracks_imports else (*LENGTH_KEYS, IMPORTED_CODE_KEY)
    keys = [key for key in old.settings | new.settings if key not in ignored]
    sides = ({key: side.settings.get(key) for key in keys} for side in (old, new))
    changes = identity.diff_settings(*sides)
    lines = [f"  {key}: was {before}, now {after}" for key, (before, after) in changes.items()]
    if any("(code " in line for line in lines):
        lines.append("  (the run's own-code directory has a copy of the code that it started with)")
    if old.fingerprint != new.fingerprint:
        lines.append(
            f"  data: was {old.data_source} (fingerprint {old.fingerprint}), "
            f"now {new.data_source} ({new.fingerprint})"
        )
    if new.total_steps < old.total_steps:
        lines.append(
            f"  train.steps: was {old.total_steps}, now {new.total_steps} (it may only grow)"
        )
    return "\n".join(lines)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")

"""Loading, hashing and copying user code, referenced in a config as `path/to/file.py:function`."""

import ast
import contextlib
import hashlib
import importlib
import os
import sys
import traceback
import types
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from cifar10.errors import InputError

_PROJECT_PACKAGES = ("cifar10", "data_utils")


def is_reference(name: object) -> bool:
    return isinstance(name, str) and name.rpartition(":")[0].endswith(".py")


def get_file(reference: str) -> Path:
    return Path(reference.rpartition(":")[0])


def find_imported_files(reference: str) -> dict[str, Path]:
    """Return the user files that `reference` imports, transitively, keyed by relative path.

    Only `import` statements are parsed, so no code runs. Installed packages are excluded.
    """
    file = get_file(reference)
    prefixes = (sys.prefix, sys.base_prefix)
    on_path = (Path(entry).absolute() for entry in sys.path)
    on_path = (p for p in on_path if not any(part.endswith("-packages") for part in p.parts))
    roots = [file.parent, *(p for p in on_path if not any(map(p.is_relative_to, prefixes)))]
    imported: dict[str, Path] = {}
    pending = [(file.name, file)]
    while pending:
        for module in _parse_imports(reference, *pending.pop()):
            names = (f"{module}/__init__.py", f"{module}.py")
            candidates = ((name, root / name) for root in roots for name in names)
            match = next((pair for pair in candidates if pair[1].is_file()), None)
            if match and match[0] not in imported and match[1] != file:
                imported[match[0]] = match[1]
                pending.append(match)
    return dict(sorted(imported.items()))


def _parse_imports(reference: str, name: str, file: Path) -> Iterator[str]:
    """Yield the modules that `file` imports as paths without a suffix, parent packages first."""
    with wrap_user_errors(reference):
        nodes = list(ast.walk(ast.parse(file.read_bytes(), file)))
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            package: list[str] = []
            if isinstance(node, ast.ImportFrom):
                package = name.split("/")[: -node.level] if node.level else []
                package += node.module.split(".") if node.module else []
            for parts in (package + alias.name.split(".") for alias in node.names):
                if parts[0] not in _PROJECT_PACKAGES and parts[0] not in sys.stdlib_module_names:
                    yield from ("/".join(parts[: n + 1]) for n in range(len(parts)))


def _get_copy_paths(file: Path, run_dir: Path) -> tuple[Path, Path]:
    """Return the default path of `file`'s copy, and the path used if file names collide."""
    is_copy = file.parent.parent.name == "own-code"
    subdir = file.parent.name if is_copy else hashlib.sha256(os.fsencode(file)).hexdigest()[:8]
    return run_dir / "own-code" / file.name, run_dir / "own-code" / subdir / file.name


def plan_copies(references: Iterable[str], run_dir: Path) -> dict[Path, Path]:
    """Map each destination in `run_dir` to the user file that is copied there."""
    bundles = {
        get_file(r): {get_file(r).name: get_file(r)} | find_imported_files(r) for r in references
    }
    files = {(name.lower(), file) for bundle in bundles.values() for name, file in bundle.items()}
    has_collision = max(Counter(name for name, _ in files).values(), default=0) > 1
    return {
        _get_copy_paths(main, run_dir)[has_collision].parent / name: file
        for main, bundle in bundles.items()
        for name, file in bundle.items()
    }


def get_copy_reference(reference: str, run_dir: Path) -> str:
    default, unique = _get_copy_paths(get_file(reference), run_dir)
    path = os.path.abspath(unique if unique.exists() else default)
    return f"{path}:{reference.rpartition(':')[2]}"


def fall_back_to_copy(reference: str, run_dir: Path) -> str:
    """Return `reference`, or its copy in `run_dir` if the original file no longer exists."""
    return reference if get_file(reference).exists() else get_copy_reference(reference, run_dir)


@contextlib.contextmanager
def wrap_user_errors(name: str | None) -> Iterator[None]:
    """Re-raise errors in user code `name` as InputError with the line. None disables wrapping."""
    previous, sys.dont_write_bytecode = sys.dont_write_bytecode, True  # a .pyc could be stale
    try:
        yield
    except Exception as error:
        if name is None or isinstance(error, InputError | MemoryError):
            raise
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(get_file(name))]
        location = f" at line {lines[-1]}" if lines else ""
        raise InputError(f"{name} failed{location}: {type(error).__name__}: {error}") from error
    finally:
        sys.dont_write_bytecode = previous


def hash_code(file: Path) -> str:
    """Hash the file's syntax tree, so that comments and formatting have no effect."""
    with wrap_user_errors(str(file)):
        return hashlib.sha256(ast.unparse(ast.parse(file.read_bytes())).encode()).hexdigest()


def format_version(reference: str) -> str:
    """Identify the function by its file name and code hash instead of its path."""
    return f"{Path(reference).name} (code {hash_code(get_file(reference))[:8]})"


def format_imported_versions(reference: str) -> list[str]:
    files = find_imported_files(reference)
    return [f"{name} (code {hash_code(file)[:8]})" for name, file in files.items()]


def load_reference(reference: str, must_be_callable: bool = True, scope: str | None = None) -> Any:
    """Execute the file, once per `scope` and version of the code, and return the named object."""
    path, name = get_file(reference), reference.rpartition(":")[2]
    imported = find_imported_files(reference)
    code = ascii([(file, hash_code(file)) for file in (path, *imported.values())]) + ascii(
        scope
    ) * bool(scope)
    module_name = f"{path.stem}_{hashlib.sha256(code.encode()).hexdigest()[:8]}"
    if module_name not in sys.modules:
        for file_name in imported:  # otherwise a notebook keeps stale modules after an edit
            sys.modules.pop(file_name[:-3].removesuffix("/__init__").replace("/", "."), None)
        importlib.invalidate_caches()
        module = sys.modules[module_name] = types.ModuleType(module_name)
        module.__file__ = str(path)
        sys.path.insert(0, str(path.parent))  # so that it can import sibling modules
        try:
            with wrap_user_errors(reference):
                exec(compile(path.read_bytes(), path, "exec"), vars(module))
        except InputError:
            del sys.modules[module_name]
            raise
        finally:
            sys.path.remove(str(path.parent))
            sys.path += [str(path.parent)] * (str(path.parent) not in sys.path)  # for lazy imports
    value = getattr(sys.modules[module_name], name, None)
    if value is None or (must_be_callable and not callable(value)):
        raise InputError(
            f"{path} has no function or class {name!r}. Define it, or correct the name."
        )
    return value

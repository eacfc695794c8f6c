"""One module a format. Each has `find(path)`, which is None for any other, and a writer."""

from collections.abc import Callable
from pathlib import Path

from data_utils.errors import DataError
from data_utils.files import IMAGE_SUFFIXES, child, creating, entries, subfolders
from data_utils.formats import archive, arrays, cifar, folders, mxnet, parquet, tables
from data_utils.formats.contents import Contents, Found
from data_utils.imageset import ImageSet

WRITERS = {
    "cifar-binary": cifar.write_binary,
    "cifar-python": cifar.write_python,
    "folders": folders.write,
    "kaggle": tables.write,
    "npz": arrays.write,
    "parquet": parquet.write,
    "recordio": mxnet.write,
}
_READERS = (cifar, tables, mxnet, parquet, folders, arrays)
_USUAL_FOLDERS = ("cifar-10-batches-bin", "cifar-10-batches-py", "cifar-10-batches-py-target")


def recognise(path: Path) -> tuple[Found | None, Path]:
    """What there is to read, or None for an archive; and the place where the data starts."""
    place = path
    for _ in range(5):
        usual = child(place, *_USUAL_FOLDERS) if place.is_dir() else None
        if usual and not child(place, "train"):
            place = usual
            continue
        if archive.matches(place):
            return None, place
        if found := next(filter(None, (reader.find(place) for reader in _READERS)), None):
            return found, place
        inside = [Path(entry.path) for entry in entries(place)] if place.is_dir() else []
        leads = subfolders(place) or list(filter(archive.matches, inside))
        if len(leads) != 1:
            break
        place = leads[0]
    raise DataError(f"{path} is not in a known format. {_advice(place)}")


def _advice(place: Path) -> str:
    files = [Path(entry.path) for entry in entries(place)] if place.is_dir() else [place]
    if any(file.name.lower().endswith(IMAGE_SUFFIXES) for file in files):
        return (
            "Its images have no labels: put each class's in a folder, or list them in a "
            "labels.csv with the columns file and label."
        )
    if packed := [
        f.name for f in files if archive.matches(f) or f.suffix.lower() in (".7z", ".rar")
    ]:
        return f"Unpack {', '.join(packed[:5])}, and give the folder."
    if len(several := subfolders(place)) > 1:
        return f"Give the path of one set in it ({', '.join(one.name for one in several[:5])})."
    return (
        "Give class folders, images with a label table, CIFAR's batch files, arrays (.npz, .npy, "
        "IDX, a table of pixels), RecordIO or Parquet files, or a .zip or .tar.gz of these."
    )


def unpacked(path: Path, folder: Path) -> Callable[[], Contents]:
    """Unpack an archive, and return the function that reads it."""
    folder.mkdir()
    archive.unpack(path, folder)
    found, place = recognise(folder)
    if found is None:
        raise DataError(f"{place} is an archive in an archive. Unpack the outer one.")
    return found.read


def save(data: ImageSet, path: str | Path, format: str) -> None:
    """Write `data` to a new `path`, in one of the formats of `WRITERS`."""
    if format not in WRITERS:
        raise DataError(f"There is no format {format!r}; choose from {', '.join(WRITERS)}.")
    with creating(Path(path)) as draft:
        WRITERS[format](data, draft)

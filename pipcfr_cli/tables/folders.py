"""The files of a table that is a folder or a glob, and the columns that their folders name."""

import glob
from collections.abc import Iterable, Iterator
from fnmatch import fnmatch
from pathlib import Path
from urllib.parse import unquote

from pipcfr_cli.core import InputError
from pipcfr_cli.core.files import TABLE_ENDINGS
from pipcfr_cli.tables import delta_table

# Such tables keep the files of their earlier versions. For each, what marks its folder, and how to read it.
VERSIONED = {
    delta_table.LOG: "a Delta table, whose folder also holds removed rows. Give that folder itself",
    ".hoodie": "a Hudi table, whose folder also holds removed rows. Export it as Parquet",
    "metadata/*.metadata.json": "an Iceberg table, whose folder also holds removed rows. Export it as Parquet",
}


def find_files(path: Path) -> dict[Path, dict[str, str]]:
    """The data files in order, each with its columns as in region=north/part-0.parquet."""
    if path.is_file():
        return {path: {}}
    if path.is_dir():
        root, files = path, list(_files_in(path))
        if not files:
            raise InputError(f"The folder {path} holds no Parquet or CSV files. Give the path of the table.")
        if len({is_parquet(file) for file in files}) > 1:
            raise InputError(f"The folder {path} holds both Parquet and CSV files. Choose, as in '{path}/*.parquet'.")
    elif path.exists():
        raise InputError(f"{path} is not an ordinary file, and a table is read more than once. Save it to a file.")
    else:
        root = next(parent for parent in path.parents if not glob.has_magic(str(parent)))
        if not (files := list(_matching(path, root))):
            raise InputError(f"{path} does not exist. Check the path of the table.")
    _refuse_versioned(files)
    return {file: _partition(file.relative_to(root)) for file in _each_once(files)}


def is_parquet(path: Path) -> bool:
    return signature(path) == b"PAR1" or path.suffix.lower() == ".parquet"


def signature(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4)


def _is_hidden(name: str) -> bool:
    """Spark starts what is not data with an underscore, and Excel its notes of open files with ~$."""
    return name.startswith((".", "_", "~$")) and "=" not in name


def _files_in(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Links are followed, unless they lead back to a folder `above`."""
    if folder.resolve() in above:
        return
    for entry in folder.iterdir():
        if _is_hidden(entry.name):
            continue
        if entry.is_dir():
            yield from _files_in(entry, (*above, folder.resolve()))
        elif not entry.exists():
            raise InputError(f"{entry} is a link to nothing. Restore what it points to, or delete it.")
        elif entry.is_file() and (entry.suffix.lower() in TABLE_ENDINGS or is_parquet(entry)):
            yield entry


def _matching(pattern: Path, root: Path) -> Iterator[Path]:
    """A wildcard fits no hidden name, unless the pattern spells out how it starts."""
    spelt_out = [part for part in pattern.parts if _is_hidden(part)]
    for match in map(Path, glob.glob(str(pattern), recursive=True)):  # noqa: PTH207
        hidden = filter(_is_hidden, match.relative_to(root).parts)
        if all(any(fnmatch(name, part) for part in spelt_out) for name in hidden):
            yield from _files_in(match) if match.is_dir() else filter(Path.is_file, [match])


def _each_once(files: Iterable[Path]) -> list[Path]:
    """A link such as `latest` may lead to files that are found anyway. Each keeps the path that names most columns."""
    ranked = sorted(files, key=lambda file: (str(file).count("="), file.absolute() == file.resolve(), file))
    return sorted({file.resolve(): file for file in ranked}.values())


def _refuse_versioned(files: list[Path]) -> None:
    for folder in {folder for parent in {file.parent for file in files} for folder in (parent / "_").resolve().parents}:
        for mark, advice in VERSIONED.items():
            if glob.glob(mark, root_dir=folder):  # noqa: PTH207
                raise InputError(f"{folder} is {advice}.")


def _partition(relative: Path) -> dict[str, str]:
    pairs = (name.split("=", 1) for name in relative.parent.parts if "=" in name)
    return {unquote(key): "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, value in pairs}

"""A dataset's folder of files, read into a checked dataset."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from lensfm.core.errors import LensfmError, advise_settings
from lensfm.data.dataset import Dataset
from lensfm.data.descriptor import NAMES, Descriptor, Layout
from lensfm.data.files import SUFFIXES, read_table, suffix_of
from lensfm.data.headers import (
    NO_HEADER,
    RATING_COLUMNS,
    HeaderRule,
    attributes_header,
    ratings_header,
)
from lensfm.data.movielens import tidy_items, tidy_users, with_links
from lensfm.data.tables import Table, concatenate
from lensfm.data.validate import build_dataset
from lensfm.data.values import read_ids

# The names that each table's file may have, unless dataset.yaml gives its `file`.
STEMS = {
    "ratings": ("ratings", "events", "train"),
    "test": ("test",),
    "items": ("items", "movies"),
    "users": ("users",),
    "links": ("links",),
}


def read_source(folder: Path, descriptor: Descriptor) -> Dataset:
    """Read and check the tables in a folder. Errors name the keys of dataset.yaml that help."""
    try:
        with advise_settings():
            return _read_source(folder, descriptor, with_test=True)
    except LensfmError as error:
        if not _find_files(folder, descriptor.test, STEMS["test"]):
            raise
        fault = str(error)
    # Only `split.method: given` needs the test table, so only that stops at a fault in it.
    with advise_settings():
        dataset = _read_source(folder, descriptor, with_test=False)
    notes = [*dataset.notes, f"the test table is not used: {fault}"]
    return replace(dataset, test_fault=fault, notes=notes)


def _read_source(folder: Path, descriptor: Descriptor, with_test: bool) -> Dataset:
    layouts: dict[str, Layout] = {name: getattr(descriptor, name) for name in STEMS}
    # The test table is laid out like the ratings, except where it says otherwise.
    own_keys = descriptor.test.model_dump(exclude_unset=True)
    layouts["test"] = descriptor.ratings.model_copy(update={"file": None} | own_keys)
    paths = {name: _find_files(folder, layouts[name], STEMS[name]) for name in STEMS}
    taken = {path for name in STEMS if name != "ratings" for path in paths[name]}
    paths["ratings"] = [path for path in paths["ratings"] if path not in taken]
    read_paths = taken | set(paths["ratings"])
    unused = [
        path
        for path in sorted(folder.iterdir())
        if path.is_file() and path not in read_paths and not descriptor.release
        if not (path.name.startswith(".") or path.name.lower() in NAMES or path.suffix == ".dvc")
    ]
    if not paths["ratings"]:
        others = f", only {', '.join(path.name for path in unused[:5])}" if unused else ""
        forms = f"{', '.join(SUFFIXES)}; or .gz of one"
        raise LensfmError(
            f"{folder} has no ratings file ({forms}){others}", ["ratings: {file: NAME}"]
        )

    def read(name: str, header: Callable[[Path], HeaderRule]) -> Table | None:
        if not paths[name]:
            return None
        layout = layouts[name]
        tables = [
            read_table(path, header(path), layout, descriptor.encoding) for path in paths[name]
        ]
        table = concatenate(tables, str(folder / (layout.file or "")))
        if not len(table):
            raise LensfmError(f"{table.source} has no rows of data")
        return replace(table, roles=descriptor.roles(layout))

    def read_interactions(name: str) -> Table | None:
        roles = descriptor.roles(layouts[name])
        return read(name, lambda path: ratings_header(path, RATING_COLUMNS, roles))

    def read_entities(name: str, side: str, rated: Table) -> Table | None:
        def is_rated(candidate: str) -> bool:
            return candidate in read_ids(rated.require(side), optional=True)[1]

        roles = descriptor.roles(layouts[name])
        return read(name, lambda path: attributes_header(path, side, roles, is_rated))

    ratings, test = read_interactions("ratings"), read_interactions("test") if with_test else None
    assert ratings
    if test:
        ratings = concatenate([ratings, test], ratings.source)
    items, users = read_entities("items", "item", ratings), read_entities("users", "user", ratings)
    if descriptor.release:
        items, users = items and tidy_items(items), users and tidy_users(users)
    if items and (links := read_entities("links", "item", ratings)):
        items = with_links(items, links)
    dataset = build_dataset(ratings, items, users, descriptor, len(test) if test else 0)
    cure = "; if that is wrong, set `names:` in dataset.yaml"
    notes = [note + cure * (NO_HEADER in note) for note in dataset.notes]
    notes += [
        f"{path} is not used: tables are named ratings, items and users, and are text or Parquet"
        for path in unused
    ]
    return replace(dataset, notes=notes)


def _find_files(folder: Path, layout: Layout, stems: tuple[str, ...]) -> list[Path]:
    """Return a table's files: those that `file` matches, in order of name, or the one so named."""
    if layout.file:
        if Path(layout.file).is_absolute() or ".." in Path(layout.file).parts:
            raise LensfmError(
                f"the file {layout.file!r} is outside {folder}, where DVC would not see it change"
            )
        literal = folder / layout.file
        found = [literal] if literal.is_file() else sorted(folder.glob(layout.file))
        if found := [path for path in found if path.is_file() and not path.name.startswith(".")]:
            return found
        raise LensfmError(f"{folder} has no file {layout.file!r}")
    for stem in stems:
        found = [
            path
            for path in sorted(folder.iterdir())
            if suffix_of(path) in SUFFIXES
            and path.name.lower().removesuffix(".gz").removesuffix(suffix_of(path)) == stem
        ]
        if len(found) > 1:
            raise LensfmError(f"{folder} has both {found[0].name} and {found[1].name}; keep one")
        if found:
            return found
    return []

"""A dataset's folder of files, read into a checked dataset."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from lensfm.core.errors import LensfmError
from lensfm.data.advice import about_table, advise_yaml, as_yaml
from lensfm.data.dataset import Dataset
from lensfm.data.descriptor import NAMES, Descriptor, Layout
from lensfm.data.files import SPREADSHEETS, SUFFIXES, read_table, suffix_of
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
    "ratings": ("ratings", "events", "train", "impressions", "clicks"),
    "valid": ("valid", "validation", "val", "dev"),
    "test": ("test",),
    "items": ("items", "movies"),
    "users": ("users",),
    "links": ("links",),
}
GIVEN = ("valid", "test")
# RecBole's files are named after their dataset, and their suffix tells the table.
RECBOLE_SUFFIXES = {"ratings": ".inter", "items": ".item", "users": ".user"}


def read_source(folder: Path, descriptor: Descriptor) -> Dataset:
    """Read and check the tables in a folder. Errors name the keys of dataset.yaml that help."""
    try:
        with advise_yaml(descriptor):
            return _read_source(folder, descriptor, with_test=True)
    except LensfmError as error:
        if not any(_find_files(folder, getattr(descriptor, name), name) for name in GIVEN):
            raise
        fault = str(error)
    # Only `split.method: given` needs those tables, so only that stops at a fault in them.
    with advise_yaml(descriptor):
        dataset = _read_source(folder, descriptor, with_test=False)
    notes = [*dataset.notes, f"the test table is not used: {fault}"]
    return replace(dataset, test_fault=fault, notes=notes)


def _read_source(folder: Path, descriptor: Descriptor, with_test: bool) -> Dataset:
    layouts: dict[str, Layout] = {name: getattr(descriptor, name) for name in STEMS}
    for name in GIVEN:  # which are laid out like the ratings, except where they say otherwise
        own_keys = layouts[name].model_dump(exclude_unset=True)
        layouts[name] = descriptor.ratings.model_copy(update={"file": None} | own_keys)
    paths = {name: _find_files(folder, layouts[name], name) for name in STEMS}
    # A table of users or items that names the files of the log is taken from the log's rows.
    in_log = [side for side in ("user", "item") if paths[f"{side}s"] == paths["ratings"] != []]
    paths |= {f"{side}s": [] for side in in_log}
    taken = {path for name in STEMS if name != "ratings" for path in paths[name]}
    paths["ratings"] = [path for path in paths["ratings"] if path not in taken]
    read_paths = taken | set(paths["ratings"])
    unused = [
        path
        for path in sorted(folder.iterdir())
        if path not in read_paths and not descriptor.release
        if not any(path in each.parents for each in read_paths)
        if not (path.name.startswith(".") or path.name.lower() in NAMES or path.suffix == ".dvc")
    ]
    if not paths["ratings"]:
        others = f", only {', '.join(path.name for path in unused[:5])}" if unused else ""
        forms = f"{', '.join(SUFFIXES)}; or .gz of one"
        advice = [{"ratings": {"file": _pattern_for(path)}} for path in unused[:3]]
        raise LensfmError(f"{folder} has no ratings file ({forms}){others}", advice)

    def read(name: str, header: Callable[[Path], HeaderRule]) -> Table | None:
        if not paths[name]:
            return None
        layout = layouts[name]
        with about_table(name):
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

    ratings = read_interactions("ratings")
    assert ratings
    valid, test = (read_interactions(name) if with_test else None for name in GIVEN)
    ratings = concatenate([ratings, *filter(None, (valid, test))], ratings.source)
    items, users = read_entities("items", "item", ratings), read_entities("users", "user", ratings)
    if descriptor.release:
        items, users = items and tidy_items(items), users and tidy_users(users)
    if items and (links := read_entities("links", "item", ratings)):
        items = with_links(items, links)
    n_valid, n_test = (len(table) if table else 0 for table in (valid, test))
    dataset = build_dataset(ratings, items, users, descriptor, n_test, in_log, n_valid)
    notes = list(dataset.notes)
    for name, table in (("ratings", ratings), ("items", items), ("users", users)):
        if table and (note := next((each for each in table.notes if NO_HEADER in each), None)):
            line = as_yaml({name: {"names": table.names}}, descriptor)
            notes[notes.index(note)] += f"; if that is wrong, correct {line} in dataset.yaml"
    notes += [f"{path} is not used: tables are named ratings, items and users" for path in unused]
    return replace(dataset, notes=notes)


def _pattern_for(path: Path) -> str:
    """Return the `file` that reads this file, or the files in this folder."""
    inside = [each for each in path.glob("*") if suffix_of(each) in SUFFIXES]
    return f"{path.name}/*{inside[0].suffix}" if inside else path.name


def _is_table(path: Path) -> bool:
    """Tell whether a path is a file, or a folder of Parquet parts."""
    return path.is_file() or any(path.rglob("*.parquet"))


def _find_files(folder: Path, layout: Layout, table: str) -> list[Path]:
    """Return a table's files: those that `file` matches, in order of name, or the one so named."""
    if layout.file:
        if Path(layout.file).is_absolute() or ".." in Path(layout.file).parts:
            raise LensfmError(
                f"the file {layout.file!r} is outside {folder}, where DVC would not see it change"
            )
        literal = folder / layout.file
        found = [literal] if literal.exists() else sorted(folder.glob(layout.file))
        if found := [path for path in found if _is_table(path) and not path.name.startswith(".")]:
            return found
        raise LensfmError(f"{folder} has no file {layout.file!r}")
    paths = [path for path in sorted(folder.iterdir()) if _is_table(path)]
    choices = [[path for path in paths if _stem_of(path) == stem] for stem in STEMS[table]]
    # A workbook beside its own export is not a second table.
    choices = [[p for p in own if p.suffix not in SPREADSHEETS] or own for own in choices]
    choices.append([path for path in paths if suffix_of(path) == RECBOLE_SUFFIXES.get(table)])
    for found in filter(None, choices):
        if len(found) > 1:
            raise LensfmError(
                f"{folder} has both {found[0].name} and {found[1].name}; keep one",
                [{table: {"file": path.name}} for path in found[:2]],
            )
        return found
    return []


def _stem_of(path: Path) -> str | None:
    """Return a table's name in lower case, or None for a file of a kind that is not read."""
    if suffix_of(path) not in SUFFIXES and path.is_file():
        return None
    return path.name.lower().removesuffix(".gz").removesuffix(suffix_of(path))

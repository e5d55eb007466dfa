"""A dataset's folder of files, read into a checked dataset."""

from pathlib import Path

from lensfm.core.errors import LensfmError
from lensfm.datasets.dataset import Dataset
from lensfm.datasets.descriptor import Descriptor, Layout
from lensfm.datasets.files import SUFFIXES, read_table, suffix_of
from lensfm.datasets.headers import RATING_COLUMNS, attributes_header, ratings_header
from lensfm.datasets.movielens import tidy_items, tidy_users
from lensfm.datasets.tables import Table
from lensfm.datasets.validate import build_dataset
from lensfm.datasets.values import read_ids


def read_source(folder: Path, descriptor: Descriptor) -> Dataset:
    path = _find_file(folder, descriptor.ratings, "ratings")
    if path is None:
        raise LensfmError(f"{folder} has no ratings file ({', '.join(SUFFIXES)}; or .gz of one)")
    header = ratings_header(path, RATING_COLUMNS, descriptor.columns)
    ratings = read_table(path, header, descriptor.ratings, descriptor.encoding)

    def attributes(side: str, layout: Layout, *stems: str) -> Table | None:
        path = _find_file(folder, layout, *stems)
        if path is None:
            return None

        def is_rated(candidate: str) -> bool:
            given = {str(role): name for role, name in descriptor.columns.items()}
            return candidate in read_ids(ratings.require(side, given.get(side)))[1]

        header = attributes_header(path, side, descriptor.columns, is_rated)
        return read_table(path, header, layout, descriptor.encoding)

    items = attributes("item", descriptor.items, "items", "movies")
    users = attributes("user", descriptor.users, "users")
    read = {table.source for table in (ratings, items, users) if table}
    for other in sorted(folder.iterdir()):
        if suffix_of(other) in SUFFIXES and str(other) not in read and not descriptor.release:
            ratings.notes.append(f"{other} is not used: tables are named ratings, items and users")
    if descriptor.release:
        items, users = items and tidy_items(items), users and tidy_users(users)
    return build_dataset(ratings, items, users, descriptor)


def _find_file(folder: Path, layout: Layout, *stems: str) -> Path | None:
    if layout.file:
        return folder / layout.file
    found = [
        path
        for path in sorted(folder.iterdir())
        if suffix_of(path) in SUFFIXES
        and path.name.lower().removesuffix(".gz").removesuffix(suffix_of(path)) in stems
    ]
    if len(found) > 1:
        raise LensfmError(f"{folder} has both {found[0].name} and {found[1].name}; keep one")
    return found[0] if found else None

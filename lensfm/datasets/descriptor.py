"""dataset.yaml: what can't be seen from a dataset's files."""

import codecs
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from lensfm.core.errors import LensfmError, blame, suggest
from lensfm.core.settings import Settings, check_name, read_yaml

Role = Literal["user", "item", "rating", "timestamp", "title"]
Kind = Literal["category", "number", "ignore"]


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError("no such encoding") from None


def _rising(scale: tuple[float, float]) -> tuple[float, float]:
    if scale[0] >= scale[1]:
        raise ValueError("should be [lowest, highest]")
    return scale


Encoding = Annotated[str, AfterValidator(_known_encoding)]


class Layout(Settings):
    """Of one table's file."""

    file: str | None = None
    separator: str | None = Field(default=None, min_length=1, max_length=4)
    names: list[str] | None = None  # of the columns, for a file without a header
    quoted: bool = True
    encoding: Encoding | None = None


class Wheel(Settings):
    """A Python package that carries a release's tables as Parquet."""

    requirement: str
    sha256: str
    members: dict[str, str]


class Release(Settings):
    """A MovieLens zip."""

    sha256: str
    urls: list[str]
    folder: str
    file_hashes: dict[str, str] = {}
    wheel: Wheel | None = None


class Descriptor(Settings):
    scale: Annotated[tuple[float, float], AfterValidator(_rising)] | None = None
    encoding: Encoding = "utf-8"
    date_format: str | None = None
    decimal: Literal[".", ","] | None = None
    columns: dict[Role, str] = {}
    attributes: dict[str, Kind] = {}
    ratings: Layout = Layout()
    items: Layout = Layout()
    users: Layout = Layout()
    release: Release | None = None

    @property
    def files(self) -> list[str]:
        return [table.file for table in (self.ratings, self.items, self.users) if table.file]


def read_descriptor(folder: Path) -> Descriptor:
    check_name(folder.name)
    if not folder.is_dir():
        known = sorted(each.name for each in folder.parent.glob("*") if each.is_dir())
        raise LensfmError(f"there is no dataset folder {folder}; {suggest(folder.name, known)}")
    path = folder / "dataset.yaml"
    if not path.exists():
        return Descriptor()
    content = read_yaml(path)
    with blame(str(path)):
        return Descriptor.parse(content)

"""dataset.yaml: what can't be seen from a dataset's files."""

import codecs
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import AfterValidator, ConfigDict, Field, field_validator

from lensfm.core.errors import LensfmError, error_context, suggest
from lensfm.core.settings import Settings, check_name, read_yaml

NAMES = ("dataset.yaml", "dataset.yml")

Role = Literal["user", "item", "rating", "timestamp", "title", "event", "label"]
Kind = Literal["category", "list", "number", "text", "vector", "ignore"]
# The name of the column that plays each role. None says that no column does.
Roles = dict[Role, str | None]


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
    """How one table's file is laid out."""

    file: str | None = None  # a name, or a glob for files with the same columns
    columns: Roles = {}
    separator: str | None = Field(default=None, min_length=1, max_length=4)
    names: list[str] | None = None  # of the columns, for a file without a header
    layout: Literal["table", "lists"] = "table"  # in lists, a line is a user and their items
    quoted: bool = True
    escape: str = Field(default='"', min_length=1, max_length=1)  # of a quote inside quotes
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
    """The content of dataset.yaml."""

    model_config = ConfigDict(coerce_numbers_to_str=True)  # event types may be numbers

    scale: Annotated[tuple[float, float], AfterValidator(_rising)] | None = None
    encoding: Encoding = "utf-8"
    date_format: str | None = None
    decimal: Literal[".", ","] | None = None
    missing: list[float | str] = []  # ratings that mean "not rated"
    skip_incomplete_rows: bool = False
    weights: str | dict[str, float] | None = None  # a column, or a weight for each event type
    where: list[str] = []  # conditions that a row must meet, such as "Quantity>0"
    context: list[str] = []  # ["all"] takes every column that has no other role
    columns: Roles = {}  # for every table
    attributes: dict[str, Kind] = {}
    ratings: Layout = Layout()
    valid: Layout = Layout()
    test: Layout = Layout()
    items: Layout = Layout()
    users: Layout = Layout()
    links: Layout = Layout()  # MovieLens's table of IMDb ids
    release: Release | None = None

    @field_validator("where", "context", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @property
    def files(self) -> list[str]:
        tables = self.ratings, self.items, self.users, self.links
        return [table.file for table in tables if table.file]

    def roles(self, table: Layout) -> dict[str, str | None]:
        """Return the columns that are named for one table, in its own `columns` or for all."""
        return {str(role): name for role, name in (self.columns | table.columns).items()}


def read_descriptor(folder: Path) -> Descriptor:
    """Read a dataset folder's dataset.yaml, or return the defaults if it has none."""
    check_name(folder.name)
    if not folder.is_dir():
        known = sorted(each.name for each in folder.parent.glob("*") if each.is_dir())
        raise LensfmError(f"there is no dataset folder {folder}; {suggest(folder.name, known)}")
    paths = sorted(each for each in folder.iterdir() if each.name.lower() in NAMES)
    if not paths:
        return Descriptor()
    if len(paths) > 1:
        raise LensfmError(f"{folder} has both {paths[0].name} and {paths[1].name}; keep one")
    content = read_yaml(paths[0])
    with error_context(str(paths[0])):
        table_keys = Layout.model_fields.keys() - Descriptor.model_fields.keys()
        if misplaced := {key: value for key, value in content.items() if key in table_keys}:
            own = yaml.safe_dump(
                content.get("ratings", {}) | misplaced, default_flow_style=True, width=1 << 30
            )
            raise LensfmError(
                f"{next(iter(misplaced))!r} is a key of one table; "
                f"in its place, write `ratings: {own.strip()}`, or the same for another table"
            )
        return Descriptor.parse(content)

"""The commands that use a trained model."""

import sys
from collections.abc import Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from lensfm.core import text
from lensfm.core.errors import LensfmError


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


FormatOption = Annotated[
    Format | None, Option("--format", help="Default: a table on a terminal, CSV in a pipe.")
]
ModelOption = Annotated[
    str | None,
    Option(
        help="A model in params.yaml, or a saved model's folder. Default: recommend.model there."
    ),
]
LengthOption = Annotated[int, Option("-k", "--k", min=1, help="How many items to list.")]


def _show(columns: Mapping[str, Sequence[Any]], style: Format | None) -> None:
    style = style or (Format.table if sys.stdout.isatty() else Format.csv)
    write = {Format.table: text.as_table, Format.csv: text.as_csv, Format.json: text.as_json}[style]
    sys.stdout.write(write(columns))


def recommend(
    user: Annotated[str | None, Option(help="The id of a user of the dataset.")] = None,
    ratings: Annotated[
        Path | None, Option(help="A file of your own ratings: a title or id, and a rating, a line.")
    ] = None,
    k: LengthOption = 10,
    model: ModelOption = None,
    style: FormatOption = None,
) -> None:
    """List the best items for a user, leaving out all that they have rated.

    \b
    lensfm recommend --user 196
    lensfm recommend --ratings mine.csv -k 5
    """
    from lensfm.cli import answers

    if (user is None) == (ratings is None):
        raise LensfmError("give either --user ID or --ratings FILE")
    fitted, project = answers.open_model(model)
    if ratings is not None:
        _show(answers.for_newcomer(fitted, ratings, k), style)
    elif user is not None:
        _show(answers.for_user(fitted, project, user.strip(), k), style)


def similar(
    item: Annotated[str, Argument(help="An item's id or title.")],
    k: LengthOption = 10,
    model: ModelOption = None,
    style: FormatOption = None,
) -> None:
    """List the items most like one item.

    \b
    lensfm similar "toy story"
    """
    from lensfm.cli import answers

    _show(answers.similar(answers.open_model(model)[0], item, k), style)


def predict(
    pairs: Annotated[Path, Argument(help="A file of user, item and optionally timestamp.")],
    model: Annotated[
        str | None,
        Option(
            help="A model in params.yaml, or a saved model's folder. Default: predict.model there."
        ),
    ] = None,
    style: FormatOption = None,
) -> None:
    """Predict the rating for each pair in a file.

    \b
    lensfm predict pairs.csv --model mf > predictions.csv
    """
    from lensfm.cli import answers

    _show(answers.predictions(*answers.open_model(model, "predict"), pairs), style)


def export(
    folder: Annotated[Path, Argument(help="Where to write the files.")] = Path("export"),
    model: Annotated[str, Option(help="The model in params.yaml whose features to take.")] = "fm",
    features: Annotated[str | None, Option(help="Feature groups instead, with commas.")] = None,
) -> None:
    """Write the training and test matrices for libFM and SciPy.

    \b
    lensfm export --features user,item,genres
    """
    import numpy as np

    from lensfm.core.project import FEATURES, TEST_ROWS, Project
    from lensfm.features.encoded import load_features
    from lensfm.serving.export import export_matrices
    from lensfm.solvers import parse_entry

    project = Project.find()
    groups = features.split(",") if features else parse_entry(project.entry(model)).features
    encoded = load_features(project.root / FEATURES)
    print(export_matrices(encoded, np.load(project.root / TEST_ROWS), groups, folder))

"""The commands that use a trained model."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from lensfm.cli import output
from lensfm.core.command import without_pandas
from lensfm.core.errors import LensfmError

FormatOption = Annotated[
    output.Format | None, Option("--format", help="Default: a table on a terminal, CSV in a pipe.")
]
ModelOption = Annotated[
    str | None,
    Option(help="A model in params.yaml, or a saved model's folder. Default: as set there."),
]
LengthOption = Annotated[int, Option("-k", "--k", min=1, help="How many items to list.")]


def recommend(
    user: Annotated[
        list[str] | None, Option(help="The id of a user; repeat it for several.")
    ] = None,
    users: Annotated[Path | None, Option(help="A file of users' ids.")] = None,
    all_users: Annotated[
        bool, Option("--all-users", help="Every user that the model has.")
    ] = False,
    ratings: Annotated[
        Path | None, Option(help="A new user's file: titles or ids, and optionally ratings.")
    ] = None,
    basket: Annotated[
        list[str] | None, Option(help="A new user's item, by id or title; repeat it for several.")
    ] = None,
    k: LengthOption = 10,
    items: Annotated[Path | None, Option(help="A file of the only items to list.")] = None,
    exclude: Annotated[
        Path | None, Option(help="A file of items, or of user and item pairs, to leave out.")
    ] = None,
    where: Annotated[
        list[str] | None, Option(help="List only items with genres=Comedy, year>1990 and so on.")
    ] = None,
    context: Annotated[list[str] | None, Option(help="Such as device=phone.")] = None,
    repeats: Annotated[
        bool | None, Option(help="List items that the user has. Default: evaluate.repeats.")
    ] = None,
    explain: Annotated[
        bool, Option("--explain", help="Show what adds most to each score.")
    ] = False,
    model: ModelOption = None,
    path: Annotated[
        Path | None, Option("--output", help="A .csv or .parquet file to write.")
    ] = None,
    style: FormatOption = None,
) -> None:
    """List the best items for users, leaving out all that they have rated.

    \b
    lensfm recommend --user 196 --where genres=Comedy --explain
    lensfm recommend --ratings mine.csv -k 5
    lensfm recommend --all-users --items in-stock.csv --output lists.parquet
    """
    from lensfm.cli import handlers
    from lensfm.cli.models import open_model
    from lensfm.evaluation.settings import Evaluation

    if sum(map(bool, (user, users, all_users, ratings, basket))) != 1:
        raise LensfmError(
            "give one of --user ID, --users FILE, --all-users, --ratings FILE and --basket ITEM"
        )
    if path:
        output.check_output(path, [users, ratings, items, exclude])
    opened = open_model(model)
    project, served = opened.project, opened.model
    if repeats is None:
        repeats = bool(project and project.section("evaluate", Evaluation).repeats)
    with without_pandas(opened.plugins):
        if ratings or basket:
            rows = (
                handlers.read_file(ratings, ("item", "rating"))
                if ratings
                else handlers.read_basket(served, basket or [])
            )
            served, ids = served.fold_in(rows, user=handlers.NEW_USER), [handlers.NEW_USER]
        else:
            ids = user or (
                handlers.read_users(opened, users) if users else served.trained.users.ids
            )
        layout = ["rank", "item", "title", "score"]
        if path:
            layout = ["user", "item", "score", "rank"]
        elif len(ids) > 1 or all_users or users:
            layout = ["user", *layout]
        batches = handlers.list_batches(
            served,
            ids,
            layout + ["because"] * explain,
            k=k,
            items=items and handlers.read_file(items, ("item",), handlers.dataset_roles(opened)),
            exclude=exclude
            and handlers.read_file(exclude, ("user", "item"), handlers.dataset_roles(opened)),
            where=where,
            context=handlers.parse_context(context or []),
            repeats=repeats,
            also_seen=None if ratings or basket or repeats else opened.dataset(),
        )
        if path:
            output.write(batches, path)
        else:
            output.show(batches, style)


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
    from lensfm.cli import handlers
    from lensfm.cli.models import open_model

    output.show([handlers.similar(open_model(model).model, item, k)], style)


def predict(
    pairs: Annotated[
        Path, Argument(help="A file of user, item and optionally timestamp and context.")
    ],
    model: ModelOption = None,
    style: FormatOption = None,
) -> None:
    """Predict the rating for each pair in a file.

    \b
    lensfm predict pairs.csv --model mf > predictions.csv
    """
    from lensfm.cli import handlers
    from lensfm.cli.models import open_model

    opened = open_model(model, "predict")
    with without_pandas(opened.plugins):
        output.show([handlers.predictions(opened, pairs)], style)


def export(
    folder: Annotated[Path, Argument(help="Where to write the files.")] = Path("export"),
    model: Annotated[
        str | None, Option(help="The model in params.yaml whose features to take. Default: fm.")
    ] = None,
    features: Annotated[str | None, Option(help="Feature groups instead, with commas.")] = None,
) -> None:
    """Write the split as CSV tables, and as matrices for libFM and SciPy.

    \b
    lensfm export --features user,item,genres
    """
    from lensfm.core.project import FEATURES, SPLIT, Project
    from lensfm.data.splits import Split
    from lensfm.features.encoded import load_features
    from lensfm.features.export import export_split
    from lensfm.features.holdout import Holdout
    from lensfm.models.registry import recommender_of

    project, groups = Project.find(), ["user", "item"]
    if features:
        groups = features.split(",")
    elif model or "fm" in project.models:
        groups = [
            n for n in recommender_of(project, model or "fm").features if n != "recent"
        ] or groups
    dataset, split = load_features(project.root / FEATURES), project.section("split", Split)
    print(export_split(Holdout.load(dataset, split, project.root / SPLIT), groups, folder))

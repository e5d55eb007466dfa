"""The commands that use a trained model."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from lensfm.cli import output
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
    users: Annotated[list[Path] | None, Option(help="A file of users' ids.")] = None,
    all_users: Annotated[bool, Option("--all-users", help="Every user in the data.")] = False,
    ratings: Annotated[
        list[Path] | None, Option(help="A new user's file: titles or ids, and optionally ratings.")
    ] = None,
    basket: Annotated[
        list[str] | None, Option(help="A new user's item, by id or title; repeat it for several.")
    ] = None,
    k: LengthOption = 10,
    items: Annotated[list[Path] | None, Option(help="A file of the only items to list.")] = None,
    exclude: Annotated[
        list[Path] | None, Option(help="A file of items, or of user and item pairs, to leave out.")
    ] = None,
    where: Annotated[
        list[str] | None, Option(help="List only items with genres=Comedy, year>1990 and so on.")
    ] = None,
    context: Annotated[list[str] | None, Option(help="Such as device=phone.")] = None,
    repeats: Annotated[
        bool | None, Option(help="List items that the user has. Default: as the model was fitted.")
    ] = None,
    max_repeats: Annotated[int | None, Option(min=0, help="The most such items in a list.")] = None,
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

    An option that takes a file may be repeated for several.

    \b
    lensfm recommend --user 196 --where genres=Comedy --explain
    lensfm recommend --ratings mine.csv -k 5
    lensfm recommend --all-users --items in-stock.csv --output lists.parquet
    """
    from lensfm.cli import answers
    from lensfm.serving.arguments import as_ids
    from lensfm.serving.current import with_projects_rows
    from lensfm.serving.service import VISITOR, Request, Service

    trained, project = answers.open_model(model, "recommend")
    if "user" in trained.reading.absent:
        user = user or [VISITOR]
    if sum(map(bool, (user, users, all_users, ratings, basket))) != 1:
        raise LensfmError(
            "give one of --user ID, --users FILE, --all-users, --ratings FILE and --basket ITEM"
        )
    if path:
        output.check_output(
            path, [each for paths in (users, ratings, items, exclude) for each in paths or ()]
        )
    with answers.printing_notes() as notes:

        def tables(paths: list[Path] | None, *columns: str) -> list[Any]:
            return [answers.read_file(each, columns, trained, notes) for each in paths or ()]

        history = [basket] if basket else tables(ratings, "item", "rating")
        ids = as_ids(user, "--user") if user else answers.read_users(users or [], trained, notes)
        if project and not history:
            trained = with_projects_rows(trained, project, None if all_users else ids)
        service = Service(trained)
        request = Request(
            users=[VISITOR] if history else service.user_ids if all_users else ids,
            k=k,
            history=history,
            items=tables(items, "item"),
            exclude=tables(exclude, "user", "item"),
            where=where,
            context=answers.parse_context(context or []),
            repeats=repeats,
            max_repeats=max_repeats,
        )
        layout = ["rank", "item", "title", "score"]
        if path:
            layout = ["user", "item", "score", "rank"]
        elif len(ids) > 1 or all_users or users:
            layout.insert(0, "user")
        if explain:
            layout.append("because")
        batches = answers.list_batches(service, request, layout, notes)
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
    from lensfm.cli import answers
    from lensfm.serving.service import Service

    service = Service(answers.open_model(model, "recommend")[0])
    with answers.printing_notes() as notes:
        output.show([answers.similar(service, item, k, notes)], style)


def predict(
    pairs: Annotated[
        Path, Argument(help="A file of user, item and optionally timestamp and context.")
    ],
    model: ModelOption = None,
    style: FormatOption = None,
) -> None:
    """Predict the rating, or the probability of a click, for each row of a file.

    \b
    lensfm predict pairs.csv --model mf > predictions.csv
    """
    from lensfm.cli import answers
    from lensfm.serving.service import Service

    service = Service(answers.open_model(model, "predict")[0])
    with answers.printing_notes() as notes:
        output.show([answers.predictions(service, pairs, notes)], style)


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
    from lensfm.features.names import TIME_ORDER_GROUPS
    from lensfm.models.registry import recommender_of

    project, groups = Project.find(), ["user", "item"]
    if features:
        groups = features.split(",")
    elif model or "fm" in project.models:
        named = recommender_of(project, model or "fm").features
        groups = [name for name in named if name not in TIME_ORDER_GROUPS] or groups
    dataset, split = load_features(project.root / FEATURES), project.section("split", Split)
    print(export_split(Holdout.load(dataset, split, project.root / SPLIT), groups, folder))

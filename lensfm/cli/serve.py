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
LengthOption = Annotated[int, Option("-k", "--k", min=1, help="How many to list.")]
ItemsOption = Annotated[list[Path] | None, Option(help="A file of the only items to list.")]
ExcludeOption = Annotated[
    list[Path] | None, Option(help="A file of items, or of user and item pairs, to leave out.")
]
WhereOption = Annotated[
    list[str] | None, Option(help="List only items with genres=Comedy, year>1990 and so on.")
]
MaxPerOption = Annotated[
    list[str] | None, Option(help="Such as brand=2: at most two items of each brand in a list.")
]
ContextOption = Annotated[list[str] | None, Option(help="Such as device=phone.")]
OutputOption = Annotated[Path | None, Option("--output", help="A .csv or .parquet file to write.")]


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
    items: ItemsOption = None,
    exclude: ExcludeOption = None,
    where: WhereOption = None,
    max_per: MaxPerOption = None,
    context: ContextOption = None,
    repeats: Annotated[
        bool | None, Option(help="List items that the user has. Default: as the model was fitted.")
    ] = None,
    max_repeats: Annotated[int | None, Option(min=0, help="The most such items in a list.")] = None,
    explain: Annotated[
        bool, Option("--explain", help="Show what adds most to each score.")
    ] = False,
    model: ModelOption = None,
    path: OutputOption = None,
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
        history: list[Any] = answers.read_files(ratings, ("item", "rating"), trained, notes)
        history += [basket] if basket else []
        ids = as_ids(user, "--user") if user else answers.read_users(users or [], trained, notes)
        if project and not history:
            trained = with_projects_rows(trained, project, None if all_users else ids)
        service = Service(trained)
        request = Request(
            users=[VISITOR] if history else service.user_ids if all_users else ids,
            k=k,
            history=history,
            items=answers.read_files(items, ("item",), trained, notes),
            exclude=answers.read_files(exclude, ("user", "item"), trained, notes),
            where=where,
            max_per=answers.parse_pairs("--max-per", "brand=2", max_per),
            context=answers.parse_pairs("--context", "device=phone", context),
            repeats=repeats,
            max_repeats=max_repeats,
        )
        layout = ["rank", "item", "title", "score"]
        if path:
            layout = ["user", "item", "score", "rank", "title"]
        elif len(ids) > 1 or all_users or users:
            layout.insert(0, "user")
        if explain:
            layout.append("because")
        output.deliver(answers.list_batches(service, request, layout, notes), path, style)


def similar(
    item: Annotated[list[str] | None, Argument(help="Items' ids or titles.")] = None,
    all_items: Annotated[bool, Option("--all-items", help="Every item of the catalogue.")] = False,
    k: LengthOption = 10,
    items: ItemsOption = None,
    exclude: Annotated[list[Path] | None, Option(help="A file of items to leave out.")] = None,
    where: WhereOption = None,
    max_per: MaxPerOption = None,
    model: ModelOption = None,
    path: OutputOption = None,
    style: FormatOption = None,
) -> None:
    """List the items most like some items.

    \b
    lensfm similar "toy story"
    lensfm similar --all-items --items in-stock.csv --output similar.parquet
    """
    from lensfm.cli import answers
    from lensfm.serving.service import Request, Service

    if bool(item) == all_items:
        raise LensfmError("give either items' ids or titles, or --all-items")
    if path:
        output.check_output(path, [*(items or ()), *(exclude or ())])
    trained = answers.open_model(model, "recommend")[0]
    with answers.printing_notes() as notes:
        request = Request(
            users=[],
            k=k,
            items=answers.read_files(items, ("item",), trained, notes),
            exclude=answers.read_files(exclude, ("item",), trained, notes),
            where=where,
            max_per=answers.parse_pairs("--max-per", "brand=2", max_per),
        )
        layout = ["rank", "item", "title", "score"]
        if path or len(item or ()) != 1:
            layout.insert(0, "similar_to")
        batches = answers.similar_batches(Service(trained), item or None, request, layout, notes)
        output.deliver(batches, path, style)


def audience(
    item: Annotated[str, Argument(help="An item's id or title.")],
    k: LengthOption = 10,
    context: ContextOption = None,
    repeats: Annotated[
        bool | None, Option(help="List users who have the item. Default: as the model was fitted.")
    ] = None,
    model: ModelOption = None,
    path: OutputOption = None,
    style: FormatOption = None,
) -> None:
    """List the users with the highest scores for one item.

    \b
    lensfm audience "toy story" -k 500 --output mailing.csv
    """
    import numpy as np

    from lensfm.cli import answers
    from lensfm.core.parquet import Labelled
    from lensfm.serving import by_item
    from lensfm.serving.current import with_projects_rows
    from lensfm.serving.service import Service

    if path:
        output.check_output(path, [])
    trained, project = answers.open_model(model, "recommend")
    service = Service(with_projects_rows(trained, project, None) if project else trained)
    values = answers.parse_pairs("--context", "device=phone", context)
    ids, scores = by_item.audience(service, service.lookup.find(item), k, values, repeats)
    places = np.arange(len(ids))
    batch = {"rank": places + 1, "user": Labelled(places, ids), "score": scores}
    output.deliver([batch], path, style)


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

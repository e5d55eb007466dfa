"""The commands that write the split, or a model's vectors, for other tools."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from lensfm.cli.serve import ModelOption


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
    holdout = Holdout.load(load_features(project.root / FEATURES), project.root / SPLIT)
    print(export_split(holdout, groups, folder))


def vectors(
    folder: Annotated[Path, Argument(help="Where to write the files.")] = Path("vectors"),
    model: ModelOption = None,
) -> None:
    """Write the users' and items' vectors as Parquet. Their inner products are the scores.

    \b
    lensfm vectors --model ials
    """
    import numpy as np

    from lensfm.cli import answers
    from lensfm.core.parquet import Labelled, write_parquet
    from lensfm.core.storage import check_replaceable, new_folder
    from lensfm.serving import by_item

    names = {"user": "user_vectors.parquet", "item": "item_vectors.parquet"}
    check_replaceable(folder, "a model's vectors", set(names.values()))
    trained = answers.open_model(model, "recommend")[0]
    tables = by_item.vectors(trained)
    with new_folder(folder) as draft:
        sides = trained.users, trained.items
        for side, entities, table in zip(names, sides, tables, strict=True):
            ids = Labelled(np.arange(len(table)), entities.ids)
            write_parquet([{side: ids, "vector": table}], draft / names[side])
    print(f"{folder}: {len(tables[0]):,} users and {len(tables[1]):,} items")

"""Encode the ids and attributes as the blocks of the one-hot matrix."""

from lensfm.core.project import FEATURES, PREPARED, Project
from lensfm.core.storage import new_folder
from lensfm.data.dataset import load_dataset
from lensfm.features.encoded import encode, save_features
from lensfm.stages import run


def main(project: Project) -> None:
    features = encode(load_dataset(PREPARED))
    with new_folder(FEATURES) as folder:
        save_features(features, folder)
    widths = [
        ("user", (features.user_counts > 0).sum()),
        ("item", (features.item_counts > 0).sum()),
    ]
    widths += [
        (each.name, each.n_features)
        for each in features.users.attributes + features.items.attributes
    ]
    print(
        f"{len(features.ratings):,} rows; columns: "
        + ", ".join(f"{name} {n:,}" for name, n in widths)
    )


if __name__ == "__main__":
    run(main)

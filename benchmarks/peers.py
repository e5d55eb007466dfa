"""The peers' side of the benchmarks. It runs in their environment, and imports no lensfm.

    python peers.py NAME DATA.npz RESULT.npz SETTINGS_AS_JSON

Each peer prepares its input, and returns a function that fits and one that predicts.
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

Peer = tuple[Callable[[], Any], Callable[[Any], Any]]


def _triples(data: Any, part: str) -> list[tuple[int, int, float]]:
    columns = (data[f"{part}_{name}"].tolist() for name in ("user", "item", "rating"))
    return list(zip(*columns, strict=True))


def _matrix(data: Any, values: Any) -> sparse.csr_matrix:
    places = data["train_user"], data["train_item"]
    return sparse.csr_matrix((values.astype(np.float32), places), shape=tuple(data["shape"]))


def cornac(data: Any, threads: int, **settings: Any) -> Peer:
    import cornac

    train = cornac.data.Dataset.from_uir(_triples(data, "train"))

    def predict(model: Any) -> Any:
        users, items = train.uid_map, train.iid_map
        pairs = _triples(data, "test")
        return [model.rate(users.get(u, len(users)), items.get(i, len(items))) for u, i, _ in pairs]

    seed = 0 if threads == 1 else None  # a seed makes cornac use one thread
    return lambda: cornac.models.MF(num_threads=threads, seed=seed, **settings).fit(train), predict


def surprise(data: Any, threads: int, algorithm: str, **settings: Any) -> Peer:
    import pandas as pd
    import surprise

    frame = pd.DataFrame(_triples(data, "train"))
    reader = surprise.Reader(rating_scale=data["scale"])
    train = surprise.Dataset.load_from_df(frame, reader).build_full_trainset()
    return (
        lambda: getattr(surprise, algorithm)(random_state=0, **settings).fit(train),
        lambda model: [each.est for each in model.test(_triples(data, "test"))],
    )


def xlearn(data: Any, threads: int, **settings: Any) -> Peer:
    import xlearn

    folder = Path(str(data["export"]))
    model_file, out = (str(Path(tempfile.mkdtemp(dir=folder.parent), n)) for n in ("model", "out"))

    def fit() -> Any:
        model = xlearn.create_fm()
        model.setTrain(str(folder / "train.libfm"))
        model.setQuiet()
        model.disableNorm()
        model.fit({"task": "reg", "nthread": threads, **settings}, model_file)
        return model

    def predict(model: Any) -> Any:
        model.setTest(str(folder / "test.libfm"))
        model.predict(model_file, out)
        return np.loadtxt(out)

    return fit, predict


def xlearn_clicks(data: Any, threads: int, kind: str, **settings: Any) -> Peer:
    import xlearn

    folder = Path(str(data["folder"]))

    def fit() -> Any:
        model = xlearn.create_ffm() if kind == "FFM" else xlearn.create_fm()
        model.setTrain(str(folder / "train.ffm"))
        model.setQuiet()
        model.fit({"task": "binary", "nthread": threads, **settings}, str(folder / "model"))
        return model

    def predict(model: Any) -> Any:
        model.setTest(str(folder / "test.ffm"))
        model.setSigmoid()
        model.predict(str(folder / "model"), str(folder / "out"))
        return np.loadtxt(folder / "out")

    return fit, predict


def myfm_clicks(data: Any, threads: int, sweeps: int, rank: int) -> Peer:
    import myfm

    def table(part: str) -> sparse.csr_matrix:
        parts = (data[f"{part}_{each}"].astype(kind) for each, kind in CSR_PARTS.items())
        return sparse.csr_matrix(tuple(parts), shape=tuple(data[f"{part}_shape"]))

    train, labels = table("train"), data["train_label"] > 0
    options = {"n_iter": sweeps, "n_kept_samples": max(1, sweeps * 3 // 4)}

    def fit() -> Any:
        model = myfm.MyFMClassifier(rank=rank)
        model.fit(train, labels, group_shapes=data["group_sizes"].tolist(), **options)
        return model

    return fit, lambda model: model.predict_proba(table("test"))


def cmfrec(data: Any, threads: int, **settings: Any) -> Peer:
    import cmfrec

    train = _matrix(data, data["train_rating"]).tocoo()
    options = {"nthreads": threads, "use_float": True, "precompute_for_predictions": False}
    return (
        lambda: cmfrec.CMF(verbose=False, **options, **settings).fit(train),
        lambda model: model.predict(data["test_user"], data["test_item"]),
    )


def myfm(data: Any, threads: int, probit: bool = False, sweeps: int = 512, rank: int = 10) -> Peer:
    """Its own best recipe: one-hot day, and relation blocks with history and audience."""
    import myfm

    def table(name: str) -> sparse.csr_matrix:
        parts = (data[f"{name}_{each}"].astype(kind) for each, kind in CSR_PARTS.items())
        return sparse.csr_matrix(tuple(parts), shape=tuple(data[f"{name}_shape"]))

    def design(part: str) -> dict[str, Any]:
        sides = ("user", "item")
        blocks = [
            myfm.RelationBlock(data[f"{part}_{side}"].tolist(), table(side)) for side in sides
        ]
        days = table("day")[data[f"{part}_day"]] if "day_shape" in data else None
        return {"X": days, "X_rel": blocks}

    train, test, ratings = design("train"), design("test"), data["train_rating"]
    levels, ranks = np.unique(ratings, return_inverse=True)
    options = {"n_iter": sweeps, "group_shapes": data["group_sizes"].tolist()}
    options["n_kept_samples"] = max(1, sweeps - 5)

    def fit() -> Any:
        model = (myfm.MyFMOrderedProbit if probit else myfm.MyFMRegressor)(rank=rank)
        model.fit(y=ranks if probit else ratings, **train, **options)
        return model

    return fit, lambda m: m.predict_proba(**test) @ levels if probit else m.predict(**test)


def implicit(data: Any, threads: int, liked_only: bool = False, **settings: Any) -> Peer:
    from implicit.als import AlternatingLeastSquares

    ratings = data["train_rating"]
    rated = _matrix(data, np.ones_like(ratings))
    train = _liked(data) if liked_only else rated

    def fit() -> Any:
        model = AlternatingLeastSquares(num_threads=threads, random_state=0, **settings)
        model.fit(train, show_progress=False)
        return model

    return fit, lambda model: model.recommend(np.arange(rated.shape[0]), rated, N=10)[0]


def _liked(data: Any) -> sparse.csr_matrix:
    liked = _matrix(data, data["train_rating"] >= data["threshold"])
    liked.eliminate_zeros()
    return liked


def _top_10(data: Any, scores: Any) -> Any:
    scores[data["train_user"], data["train_item"]] = -np.inf
    return np.argsort(-scores, axis=1)[:, :10]


def _rectools_dataset(user: Any, item: Any) -> Any:
    import pandas as pd
    from rectools.dataset import Dataset

    times = pd.to_datetime(np.arange(len(user)), unit="s")
    columns = {"user_id": user, "item_id": item, "weight": 1.0, "datetime": times}
    return Dataset.construct(pd.DataFrame(columns))


def ease(data: Any, threads: int, regularization: float) -> Peer:
    from rectools.models import EASEModel
    from threadpoolctl import threadpool_limits

    liked = _liked(data)
    train = _rectools_dataset(*liked.nonzero())

    def fit() -> Any:
        with threadpool_limits(threads, "blas"):
            return EASEModel(regularization, recommend_n_threads=threads).fit(train)

    def predict(model: Any) -> Any:
        items, scores = train.item_id_map.external_ids, np.zeros(liked.shape, np.float32)
        scores[:, items] = liked[:, items] @ model.weight
        return _top_10(data, scores)

    return fit, predict


def lightfm(data: Any, threads: int, epochs: int, new_items: bool = False, **settings: Any) -> Peer:
    """WARP. With `new_items` it has the items' attributes, and ranks only the unrated items."""
    from lightfm import LightFM

    liked, features = _liked(data).tocoo(), None
    is_rated = np.bincount(data["train_item"], minlength=liked.shape[1]) > 0
    if new_items:
        features = sparse.hstack(
            [sparse.diags(1.0 * is_rated), data["attributes"]], "csr", np.float32
        )
        liked = liked.tocsr()[:, is_rated].tocoo()  # so that the new ones are never negatives

    def fit() -> Any:
        model = LightFM(loss="warp", random_state=0, **settings)
        rated = None if features is None else features[is_rated]
        return model.fit(liked, item_features=rated, epochs=epochs, num_threads=threads)

    def predict(model: Any) -> Any:
        bias, items = model.get_item_representations(features)
        scores = model.user_embeddings @ items.T + bias
        scores[:, is_rated if new_items else []] = -np.inf
        return _top_10(data, scores)

    return fit, predict


def sasrec(data: Any, threads: int, seconds: float) -> Peer:
    """RecTools' SASRec with 64 factors and a full softmax, trained for this long."""
    import torch
    from pytorch_lightning import Trainer, seed_everything
    from rectools.models import SASRecModel

    torch.set_num_threads(threads)
    seed_everything(0)
    train = _rectools_dataset(data["train_user"], data["train_item"])
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}

    def fit() -> Any:
        model = SASRecModel(
            n_factors=64,
            n_heads=1,
            session_max_len=200,
            dropout_rate=0.1,
            lr=0.005,
            get_trainer_func=lambda: Trainer(max_time={"seconds": seconds}, max_epochs=-1, **quiet),
        )
        return model.fit(train)

    def predict(model: Any) -> Any:
        lists = model.recommend(np.arange(data["shape"][0]), train, 10, filter_viewed=True)
        return lists.pivot(index="user_id", columns="rank", values="item_id").to_numpy()

    return fit, predict


CSR_PARTS = {"data": float, "indices": np.int32, "indptr": np.int32}
PEERS = {
    each.__name__: each
    for each in (cornac, surprise, xlearn, cmfrec, myfm, implicit, ease, lightfm, sasrec)
} | {each.__name__: each for each in (xlearn_clicks, myfm_clicks)}


def main(name: str, data_path: str, result_path: str, settings_json: str) -> None:
    from threadpoolctl import threadpool_limits

    settings = json.loads(settings_json)
    repeats = settings.pop("repeats", 1)
    fit, predict = PEERS[name](dict(np.load(data_path)), **settings)
    seconds = []
    with threadpool_limits(1, "blas"):  # as cmfrec and implicit advise
        for _ in range(repeats):
            start = time.perf_counter()
            model = fit()
            seconds.append(time.perf_counter() - start)
        np.savez(result_path, seconds=min(seconds), output=np.asarray(predict(model)))


if __name__ == "__main__":
    main(*sys.argv[1:])

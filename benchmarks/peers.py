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

    frame, reader = (
        pd.DataFrame(_triples(data, "train")),
        surprise.Reader(rating_scale=data["scale"]),
    )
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
    train = _matrix(data, ratings >= data["threshold"]) if liked_only else rated
    train.eliminate_zeros()

    def fit() -> Any:
        model = AlternatingLeastSquares(num_threads=threads, random_state=0, **settings)
        model.fit(train, show_progress=False)
        return model

    return fit, lambda model: model.recommend(np.arange(rated.shape[0]), rated, N=10)[0]


CSR_PARTS = {"data": float, "indices": np.int32, "indptr": np.int32}
PEERS = {each.__name__: each for each in (cornac, surprise, xlearn, cmfrec, myfm, implicit)}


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

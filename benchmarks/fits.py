"""Each solver beside its peers: the same rows, rank and passes, and the fit alone."""

import time
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.common import DEFAULTS, IDS, MYFM_FEATURES, U1, Row, Task, best_time
from benchmarks.datasets import ordered_events
from lensfm.core.threads import thread_count
from lensfm.data.descriptor import Descriptor
from lensfm.data.splits import Split
from lensfm.data.tables import from_frame
from lensfm.data.validate import build_dataset
from lensfm.features.encoded import encode
from lensfm.features.holdout import Holdout
from lensfm.topn.lists import recommend
from lensfm.topn.ranking import Candidates

Measured = tuple[float, float | None] | None
THREADS = sorted({1, thread_count()})
MF = {"features": IDS, "solver": "sgd", "rank": 32, "epochs": 20}
NDCG = "catalog_ndcg_at_k"
MYFM_BEST_RMSE = 0.8803  # on u1


def ratio_row(job: str, ours: Measured, peer: str, theirs: Measured) -> Row:
    assert ours
    row = {"Job": job, "lensfm": f"{ours[0]:.3g} s", "Its accuracy": ours[1], "Peer": peer}
    if theirs is None:
        return row | {"Peer's time": "missing"}
    ratio = {"Ratio": f"{theirs[0] / ours[0]:.1f}x"}
    return row | {"Peer's time": f"{theirs[0]:.3g} s", "Peer's accuracy": theirs[1]} | ratio


def _ours(task: Task, entry: Mapping[str, Any], metric: str = "rmse", repeats: int = 7) -> Measured:
    accuracy = task.measure(task.fit(entry), metric)
    return best_time(lambda: task.fit(entry), repeats), accuracy


def _fastest(task: Task, peer: str, **settings: Any) -> Measured:
    runs = [task.peer(peer, threads, **settings) for threads in THREADS]
    return min(filter(None, runs), default=None)


def less(longer: Measured, shorter: Measured, share: float = 1) -> Measured:
    """Return the time of the added passes alone."""
    return longer and shorter and ((longer[0] - shorter[0]) * share, longer[1])


def mf_rows() -> Iterator[Row]:
    for name in ("ml-1m", "ml-100k"):
        task, job = Task.tenth(name), f"SGD MF, rank 32, 20 epochs, {name}"
        ours = _ours(task, MF)
        settings = {"k": 32, "max_iter": 20, "learning_rate": 0.02, "lambda_reg": 0.05}
        yield ratio_row(job, ours, "cornac", _fastest(task, "cornac", repeats=7, **settings))
        settings = {"n_factors": 32, "n_epochs": 20, "lr_all": 0.01, "reg_all": 0.05}
        yield ratio_row(job, ours, "Surprise", task.peer("surprise", algorithm="SVD", **settings))


def fm_rows() -> Iterator[Row]:
    task = Task.tenth("ml-1m")
    ours = _ours(task, MF | {"features": [*IDS, "genres"], "rank": 16})
    settings = {"k": 16, "lr": 0.2, "lambda": 0.02, "init": 0.1, "repeats": 2}
    theirs = less(*(_fastest(task, "xlearn", epoch=n, **settings) for n in (21, 1)))
    yield ratio_row("SGD FM with genres, rank 16, 20 epochs, ml-1m", ours, "xLearn", theirs)


def svdpp_rows() -> Iterator[Row]:
    task = Task.of("ml-100k", U1)
    ours = _ours(task, DEFAULTS["svdpp"] | {"rank": 20, "epochs": 20})
    theirs = task.peer("surprise", algorithm="SVDpp", n_factors=20, cache_ratings=True)
    yield ratio_row("SVD++, rank 20, 20 epochs, ml-100k u1", ours, "Surprise", theirs)


def als_rows() -> Iterator[Row]:
    task, entry = Task.tenth("ml-1m"), MF | {"solver": "als", "epochs": 15}
    theirs = _fastest(task, "cmfrec", k=32, niter=15, lambda_=15, repeats=3)
    yield ratio_row("ALS MF, rank 32, 15 sweeps, ml-1m", _ours(task, entry), "cmfrec", theirs)
    ours = _ours(task, entry | {"solver": "ials"}, "catalog_ndcg_at_k")
    settings = {"factors": 32, "iterations": 15, "regularization": 10, "alpha": 2, "repeats": 3}
    job = "Implicit ALS, rank 32, 15 sweeps, ml-1m (NDCG)"
    yield ratio_row(job, ours, "implicit", _fastest(task, "implicit", **settings))
    theirs = _fastest(task, "implicit", liked_only=True, **settings)
    yield ratio_row(job, ours, "implicit, on the liked 58% of the rows", theirs)


def gibbs_rows() -> Iterator[Row]:
    task, entry = Task.tenth("ml-1m"), {"features": MYFM_FEATURES, "solver": "gibbs", "rank": 32}
    ours = less(*(_ours(task, entry | {"epochs": n}, repeats=2) for n in (22, 2)), 1 / 20)
    theirs = less(*(task.peer("myfm", rank=32, sweeps=n) for n in (22, 2)), 1 / 20)
    yield ratio_row(
        "A Gibbs sweep, myFM's features, rank 32, ml-1m (RMSE at 22)", ours, "myFM", theirs
    )

    task = Task.of("ml-100k", U1)
    entries = (DEFAULTS["bayes_fm"] | {"rank": 10, "epochs": n} for n in range(10, 513, 5))
    entry = next(each for each in entries if task.measure(task.fit(each)) <= MYFM_BEST_RMSE)
    job = f"To RMSE {MYFM_BEST_RMSE} on ml-100k u1, rank 10 ({entry['epochs']} sweeps; myFM 512)"
    yield ratio_row(job, _ours(task, entry), "myFM", myfm_best())


@cache
def myfm_best() -> Measured:
    return Task.of("ml-100k", U1).peer("myfm", probit=True)


def top_rows() -> Iterator[Row]:
    task = Task.tenth("ml-1m")
    model, rated = task.fit(MF | {"solver": "ials"}), task.training.ratings
    users, items = (
        side.factors[:-1, 0].copy() for side in (model.scorer.users, model.scorer.items)
    )

    def with_numpy() -> None:
        scores = users @ items.T
        scores[rated.user, rated.item] = -np.inf
        top = np.argpartition(scores, -10, axis=1)[:, -10:]
        np.take_along_axis(top, np.argsort(-np.take_along_axis(scores, top, axis=1)), axis=1)

    times = []
    for threads in THREADS:
        with threadpool_limits(threads):
            times.append(best_time(with_numpy, 7))
    ours = (
        best_time(
            lambda: list(recommend(model, model.queries(np.arange(len(users))), 10, Candidates())),
            7,
        ),
        None,
    )
    job = f"Top 10 for all users, {len(users):,} x {len(items):,}, rank 32"
    yield ratio_row(job, ours, "NumPy", (min(times), None))


def ease_rows() -> Iterator[Row]:
    for name, ridge in (("ml-1m", 1000), ("ml-latest-small", 200)):
        task = Task.of(name, Split())
        ours = _ours(task, DEFAULTS["ease"], NDCG, 3)
        theirs = task.peer("ease", THREADS[-1], regularization=ridge)
        yield ratio_row(f"EASE, {name} (NDCG)", ours, "RecTools", theirs)


def lightfm_rows() -> Iterator[Row]:
    for name in ("ml-100k", "ml-1m"):
        task = Task.of(name, Split())
        fixed = {"threads": THREADS[-1], "no_components": 64, "epochs": 40}
        runs = [
            task.peer("lightfm", **fixed, item_alpha=alpha, user_alpha=alpha, learning_rate=rate)
            for alpha, rate in ((1e-4, 0.05), (1e-4, 0.02), (1e-3, 0.05))
        ]
        theirs = max(filter(None, runs), key=lambda run: run[1], default=None)
        entries = (DEFAULTS["rank_fm"] | {"epochs": n} for n in range(2, 200, 2))
        entry = next(e for e in entries if task.measure(task.fit(e), NDCG) >= (theirs or (0, 0))[1])
        job = f"`rank_fm` to LightFM's NDCG, {name} ({entry['epochs']} epochs; LightFM 40)"
        yield ratio_row(job, _ours(task, entry, NDCG, 3), "LightFM, WARP", theirs)


def sasrec_rows() -> Iterator[Row]:
    """`rank_fm`'s default fit on ml-1m's next items, and SASRec given 20 times as long."""
    tables = [from_frame(table, name) for name, table in ordered_events("ml-1m").items()]
    task = Task(Holdout.of(encode(build_dataset(*tables, Descriptor())), Split(method="last")))
    task.fit(DEFAULTS["rank_fm"] | {"epochs": 1})
    start = time.perf_counter()
    model = task.fit(DEFAULTS["rank_fm"])
    ours = time.perf_counter() - start, task.measure(model, NDCG)
    theirs = task.peer("sasrec", THREADS[-1], seconds=round(20 * ours[0]))
    yield ratio_row("`rank_fm`, ml-1m, next item (NDCG)", ours, "RecTools' SASRec", theirs)


def ranker_rows() -> Iterator[Row]:
    yield from ease_rows()
    yield from lightfm_rows()


def fit_rows() -> Iterator[Row]:
    for rows in (mf_rows, fm_rows, svdpp_rows, als_rows, gibbs_rows, top_rows):
        yield from rows()

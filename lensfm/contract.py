"""What every recommender must do, as checks that run on generated data in a few seconds."""

import tempfile
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lensfm.api import fit, load
from lensfm.core.errors import LensfmError, Unsupported
from lensfm.core.threads import one_thread
from lensfm.serving.model import Model

USERS, ITEMS, TASTES = 240, 120, 4
IDS = ["user", "item"]


class Trial(NamedTuple):
    model: Model
    train: pd.DataFrame
    test: pd.DataFrame
    refit: Callable[[], Model]


def planted_tastes(seed: int = 0) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Return (ratings, items, users), in which users choose and like the items of their own taste.

    All items are about equally popular and liked, so a model that ignores the user gains nothing.
    """
    rng = np.random.default_rng(seed)
    user, item = np.divmod(np.arange(USERS * ITEMS), ITEMS)
    is_own = user % TASTES == item % TASTES
    ratings = pd.DataFrame(
        {
            "user": user,
            "item": item,
            "rating": np.round(2 + 2.5 * is_own + rng.normal(0, 0.4, len(user))).clip(1, 5),
            "timestamp": 10**9 + rng.integers(10**7, size=len(user)),
        }
    )
    items = pd.DataFrame(
        {"item": range(ITEMS), "genres": [f"genre {n % TASTES}" for n in range(ITEMS)]}
    )
    users = pd.DataFrame(
        {"user": range(USERS), "segment": [f"segment {n % TASTES}" for n in range(USERS)]}
    )
    return ratings[rng.random(len(user)) < np.where(is_own, 0.7, 0.12)], items, users


def it_learns(trial: Trial) -> bool:
    """It should do clearly better on held-out rows than the best model that ignores the user."""
    model, train, test, _ = trial
    if model.trained.likelihood:
        item_means = train.groupby("item").rating.mean()[test.item].to_numpy()
        errors = [np.mean((each - test.rating) ** 2) for each in (model.predict(test), item_means)]
        return bool(errors[0] < 0.8 * errors[1])
    liked = test[test.rating >= 4]
    hits = model.recommend(liked.user.unique(), k=10).merge(liked, on=IDS)
    by_chance = len(liked) * 10 / (ITEMS - len(train) / USERS)
    return len(hits) > 2 * by_chance


def unknown_ids_get_finite_scores(trial: Trial) -> bool:
    """A user or item that training never saw is -1, and should get a finite score."""
    pairs = pd.DataFrame({"user": ["new", "other", 1, "new"], "item": [1, 1, "new", "new"]})
    predictions = trial.model.predict(pairs)
    return bool(np.isfinite(predictions).all() and predictions[0] == predictions[1])


def scores_agree(trial: Trial) -> bool:
    """`predict` and `score_items` should give the same score for a pair."""
    model, scores = trial.model, trial.model.scores([3, 4]).stack()
    expected = model.trained.predictions(scores.to_numpy())
    return bool(np.allclose(model.predict(scores.index.to_frame()), expected, 1e-4, 1e-4))


def it_is_saved_whole(trial: Trial) -> bool:
    """A model that was saved and opened should predict exactly as before."""
    with tempfile.TemporaryDirectory() as folder:
        trial.model.save(folder)
        return bool(
            (load(folder, Path()).predict(trial.test) == trial.model.predict(trial.test)).all()
        )


def it_is_reproducible(trial: Trial) -> bool:
    """Another fit with the same seed, on one thread, should predict exactly the same."""
    with one_thread():
        return bool((trial.refit().predict(trial.test) == trial.model.predict(trial.test)).all())


def contributions_sum_to_the_score(trial: Trial) -> bool:
    """If it explains its scores, the terms should sum to them."""
    with suppress(Unsupported):
        lists = trial.model.recommend([3, 50], k=2)
        sums = [trial.model.explain(*pair).contribution.sum() for pair in lists[IDS].to_numpy()]
        return bool(np.allclose(sums, lists.score, 1e-4, 1e-4))
    return True


def a_visitor_is_served_as_a_new_user(trial: Trial) -> bool:
    """If it takes new users, a visitor should get the list of a user who was folded in."""
    history = trial.train[trial.train.user == 5][["item", "rating"]]
    with suppress(Unsupported):
        folded = trial.model.fold_in(history, user="new").recommend("new")
        return bool(
            np.allclose(trial.model.recommend(history=history).score, folded.score, 1e-4, 1e-4)
        )
    return True


CHECKS = [
    it_learns,
    unknown_ids_get_finite_scores,
    scores_agree,
    it_is_saved_whole,
    it_is_reproducible,
    contributions_sum_to_the_score,
    a_visitor_is_served_as_a_new_user,
]


def check_recommender(*, is_personal: bool = True, **entry: Any) -> None:
    """Fit an entry of `models:` on generated ratings, and raise an error if it fails any check.

    A plugin is looked for in the working folder. `is_personal=False` is for a model that is meant
    to give everyone the same scores.
    """
    ratings, items, users = planted_tastes()
    test = ratings.sample(frac=0.2, random_state=0)
    train = ratings.drop(test.index)
    entry.setdefault("split", {"method": "random"})

    def refit() -> Model:
        return fit(train, items, users, **entry)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*does not know")
        trial = Trial(refit(), train, test, refit)
        checks = [check for check in CHECKS if is_personal or check is not it_learns]
        if failed := [f"{check.__name__}: {check.__doc__}" for check in checks if not check(trial)]:
            raise LensfmError(f"{entry['solver']} fails {' '.join(failed)}")

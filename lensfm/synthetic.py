"""Made-up ratings in MovieLens's shape, for tests and benchmarks."""

import numpy as np
import pandas as pd

from lensfm.core.arrays import Array, starts_of
from lensfm.core.errors import LensfmError
from lensfm.core.threads import slices

GENRES = 18
RANK = 8
FIRST_SECOND, YEARS = 946_684_800, 20


def generate(
    ratings: int, users: int, items: int, seed: int = 0, noise: float = 0.7
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """The tables (ratings, items, users), with ratings in half stars from 0.5 to 5.

    Activity and popularity are skewed, users favour a genre and rate in sessions, and ratings
    come from planted biases and factors, to which genres and age contribute.
    """
    if not 0 < ratings <= users * items // 2:
        raise LensfmError("the ratings should fill at most half of users x items")
    rng = np.random.default_rng(seed)
    genre = rng.integers(GENRES, size=(items, 2))
    genre[:, 0].sort()
    user, item = _pairs(rng, ratings, users, genre[:, 0])
    shuffled = np.argsort(user + rng.random(ratings))
    user, item = user[shuffled], item[shuffled]

    first = np.append(True, user[1:] != user[:-1])
    opens = first | (rng.random(ratings) < 0.04)
    gaps = rng.exponential(np.where(opens, 10 * 86_400, 20)).astype(np.int64)
    clock = np.cumsum(gaps)
    clock -= clock[first][np.cumsum(first) - 1]
    timestamp = FIRST_SECOND + rng.integers(YEARS * 365 * 86_400, size=users)[user] + clock

    age = rng.integers(16, 70, users)
    user_vectors = rng.normal(0, 0.4, (users, 1 + RANK)) + np.outer(
        age - 43, rng.normal(0, 0.01, 1 + RANK)
    )
    item_vectors = rng.normal(0, 0.3, (items, 1 + RANK))
    item_vectors += rng.normal(0, 0.2, (GENRES, 1 + RANK))[genre].sum(axis=1)
    value = rng.normal(3.5, noise, ratings) + rng.normal(0, 0.2, opens.sum())[np.cumsum(opens) - 1]
    for part in slices(ratings, 1 << 16):
        p, q = user_vectors[user[part]], item_vectors[item[part]]
        value[part] += p[:, 0] + q[:, 0] + np.einsum("nk,nk->n", p[:, 1:], q[:, 1:])

    item_id, year = rng.permutation(items) + 1, rng.integers(1950, 2020, items)
    stars = (np.round(2 * value) / 2).clip(0.5, 5)
    item_columns = {
        "item": item_id,
        "title": [f"Film {number} ({when})" for number, when in zip(item_id, year, strict=True)],
        "year": year,
        "genres": [
            "|".join(f"genre {each}" for each in sorted(set(two))) for two in genre.tolist()
        ],
    }
    return (
        pd.DataFrame(
            {"user": user + 1, "item": item_id[item], "rating": stars, "timestamp": timestamp}
        ),
        pd.DataFrame(item_columns).sort_values("item", ignore_index=True),
        pd.DataFrame(
            {"user": np.arange(users) + 1, "age": age, "gender": rng.choice(["F", "M"], users)}
        ),
    )


def _pairs(rng: np.random.Generator, count: int, users: int, genre: Array) -> tuple[Array, Array]:
    """Distinct pairs. `genre` is sorted, so a genre is a range of the cumulative popularity."""
    items = len(genre)
    activity = 0.15 + rng.lognormal(-0.7, 1.2, users)
    popularity = (rng.permutation(items) + 5 + items**0.4) ** -1.4
    cumulative = np.append(0, np.cumsum(popularity)) / popularity.sum()
    bounds = cumulative[starts_of(np.bincount(genre, minlength=GENRES))]
    favourite = genre[rng.integers(items, size=users)]
    keys = np.zeros(0, np.int64)
    while missing := count - len(keys):
        user = np.repeat(
            np.arange(users), rng.multinomial(missing + count // 20, activity / activity.sum())
        )
        place = rng.random(len(user))
        loyal = rng.random(len(user)) < 0.4
        own = favourite[user[loyal]]
        place[loyal] = bounds[own] + place[loyal] * np.diff(bounds)[own]
        item = (np.searchsorted(cumulative, place, side="right") - 1).clip(max=items - 1)
        keys = np.sort(np.append(keys, user * items + item))
        keys = keys[np.append(True, keys[1:] != keys[:-1])]
        if len(keys) > count:
            keys = np.delete(keys, rng.choice(len(keys), len(keys) - count, replace=False))
    return np.divmod(keys, items)

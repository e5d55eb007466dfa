"""Made-up ratings in MovieLens's shape, a shop's log and clicks, for tests and examples."""

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit

from lensfm.core.arrays import Array, indptr_of
from lensfm.core.errors import LensfmError
from lensfm.core.threads import slices

GENRES = 18
RANK = 8
FIRST_SECOND, YEARS = 946_684_800, 20


def generate(
    ratings: int, users: int, items: int, seed: int = 0, noise: float = 0.7
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Return the tables (ratings, items, users), with ratings in half stars from 0.5 to 5.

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
    """Draw distinct pairs. `genre` is sorted, so a genre is a range of cumulative popularity."""
    items = len(genre)
    activity = 0.15 + rng.lognormal(-0.7, 1.2, users)
    popularity = (rng.permutation(items) + 5 + items**0.4) ** -1.4
    cumulative = np.append(0, np.cumsum(popularity)) / popularity.sum()
    bounds = cumulative[indptr_of(np.bincount(genre, minlength=GENRES))]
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


def generate_log(
    events: int, users: int, items: int, seed: int = 0
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the tables (events, items) of a made-up shop, over twelve weeks from 1 January 2024.

    Customers view, add to the cart and buy, mostly in a favourite category. Each item has a season
    of a few weeks, and a third of the events repeat another, weeks apart. On a phone, customers
    lean to other categories than on a desktop. One row in 50 is a guest's.
    """
    rng = np.random.default_rng(seed)
    category = np.sort(rng.integers(GENRES, size=items))
    user, item = _pairs(rng, min(events, users * items // 2) * 2 // 3, users, category)
    again = rng.integers(len(user), size=events - len(user))
    weeks = rng.uniform(0, 12, items)[item] + rng.laplace(0, 1.5, len(item))
    weeks = np.append(weeks, weeks[again] + rng.geometric(0.5, len(again))) % 12
    user, item = np.append(user, user[again]), np.append(item, item[again])
    on_phone = rng.random(events) < np.where(category[item] % 2, 0.85, 0.15)
    log = pd.DataFrame(
        {
            "time": pd.Timestamp("2024-01-01")
            + pd.to_timedelta((weeks * 7 * 86_400).astype(int), "s"),
            "customer": pd.Series(user + 1).map("c{}".format).mask(rng.random(events) < 0.02),
            "sku": np.char.add("sku", (item + 1).astype(str)),
            "event": rng.choice(["view", "cart", "purchase"], events, p=[0.7, 0.1, 0.2]),
            "device": np.where(on_phone, "phone", "desktop"),
        }
    )
    catalogue = {
        "sku": [f"sku{number}" for number in range(1, items + 1)],
        "name": [f"Product {number}" for number in range(1, items + 1)],
        "category": [f"category {number}" for number in category],
        "price": rng.lognormal(3, 0.8, items).round(2),
    }
    return log.sort_values("time", ignore_index=True, kind="stable"), pd.DataFrame(catalogue)


def generate_clicks(rows: int, base_rate: float = 0.1, seed: int = 0) -> pd.DataFrame:
    """Return made-up impressions of ads, with each one's `click` and its true `probability`.

    An ad suits some sites and some hours, a dearer product is clicked less, and `browser` is noise.
    """
    rng = np.random.default_rng(seed)
    sizes = {"ad": 300, "site": 60, "hour": 24, "device": 3, "browser": 8}
    codes = {name: (size * rng.random(rows) ** 2).astype(int) for name, size in sizes.items()}
    ad, site, hour = (
        rng.normal(0, 0.6, (sizes[name], 4))[codes[name]] for name in ("ad", "site", "hour")
    )
    price = rng.lognormal(3, 0.8, rows).round(2)
    logits = ad[:, 0] + site[:, 0] + 0.4 * codes["device"] - 0.6 * np.log(price)
    logits += np.einsum("nk,nk->n", ad[:, 1:], site[:, 1:] + hour[:, 1:])
    shift = brentq(lambda shift: expit(logits + shift).mean() - base_rate, -30, 30)
    probability = expit(logits + shift)
    fields = {name: np.char.add(f"{name} ", own.astype(str)) for name, own in codes.items()}
    labels = {"click": (rng.random(rows) < probability).astype(int), "probability": probability}
    return pd.DataFrame(fields | {"price": price} | labels)

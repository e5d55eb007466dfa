"""Texts and vectors as attributes, and the solver that scores by their likeness."""

import numpy as np
import pandas as pd
import pytest
from helpers import IDS, features_of, pasted, read_files
from sklearn.feature_extraction.text import TfidfVectorizer

import lensfm
from lensfm.contract import planted_tastes
from lensfm.features.content import words_of

TEXT = {"attributes": {"about": "text"}}
SOFTMAX = {"solver": "softmax", "features": ["item", "item_attributes", "history"], "rank": 15}
CONTENT = {"solver": "content", "features": ["item_content"]}
ENTRIES = {
    "content": CONTENT,
    "softmax": SOFTMAX,
    "blend": {"solver": "blend", "members": [SOFTMAX, CONTENT]},
    "sgd": {"solver": "sgd", "features": [*IDS, "item_attributes"], "learning_rate": 0.01},
    "gibbs": {"solver": "gibbs", "features": [*IDS, "item_attributes"], "rank": 6, "epochs": 40},
    "poly2": {"solver": "poly2", "features": [*IDS, "item_attributes"], "learning_rate": 0.02},
    "fwfm": {"solver": "fwfm", "features": [*IDS, "item_attributes"], "rank": 7, "epochs": 20},
}


@pytest.fixture(scope="module")
def topics():
    """Ratings of 120 items of four topics, and the texts and vectors of those and of 40 more."""
    rng, topic = np.random.default_rng(0), np.arange(160) % 4
    words = [[f"w{t}x{n}" for n in rng.integers(8, size=4)] for t in topic]
    about = [" ".join([*own, "the", f"f{rng.integers(30)}"]) for own in words]
    vectors = 5 + rng.normal(0, 1, (4, 12))[topic] + rng.normal(0, 0.5, (160, 12))
    items = pd.DataFrame({"item": range(160), "about": about, "embedding": list(vectors)})
    return planted_tastes()[0], items


@pytest.mark.parametrize("column", ["about", "embedding"])
@pytest.mark.parametrize("name", ENTRIES)
def test_new_items_are_ranked_by_their_text_or_vector(name, column, topics, tmp_path):
    ratings, items = topics[0], topics[1][["item", column]]
    lensfm.fit(ratings, items[:120], **TEXT, **ENTRIES[name]).save(tmp_path / "model")
    model = lensfm.load(tmp_path / "model").with_items(items[120:])
    lists = model.recommend(range(40), k=5, items=range(120, 160))
    assert (lists.user % 4 == lists.item % 4).mean() > 0.85
    listed_before = lensfm.fit(ratings, items, **TEXT, **ENTRIES[name])
    if name in ("content", "softmax"):
        assert listed_before.scores([1]).to_numpy() == pytest.approx(model.scores([1]), abs=1e-4)
    if name != "poly2":
        terms = model.explain(0, lists.item[0])
        assert terms.contribution.sum() == pytest.approx(lists.score[0], abs=1e-4)


def test_content_is_the_cosine_with_the_sum_of_scikit_learns_tf_idf(topics):
    ratings, items = topics[0][IDS], topics[1][:120][["item", "about"]]
    model = lensfm.fit(ratings, items, **TEXT, **CONTENT)
    vectors = TfidfVectorizer(sublinear_tf=True).fit_transform(items.about).toarray()
    profile = vectors[ratings.item[ratings.user == 3]].sum(axis=0)
    expected = vectors @ profile / np.linalg.norm(profile)
    assert model.scores([3]).to_numpy()[0] == pytest.approx(expected, abs=1e-5)
    assert model.similar(0, k=1).score[0] == pytest.approx(np.sort(vectors @ vectors[0])[-2])


def test_words_in_any_script():
    texts = ["Größe: XL-Shirt", "हिन्दी किताब", "红色T恤衫", "\uff21\uff22\uff23", "", None]
    assert words_of(texts) == [
        ["grösse", "xl", "shirt"],
        ["हिन्दी", "किताब"],
        ["红色", "t", "恤衫"],
        ["abc"],
        [],
        [],
    ]


@pytest.mark.parametrize("name", ["content", "softmax"])
def test_empty_and_huge_texts_work(name, topics):
    items = topics[1][["item", "about"]].copy()
    huge = " ".join(f"word{n}" for n in range(110_000))
    items.loc[:4, "about"] = ["", None, "?!", huge, huge]
    model = lensfm.fit(topics[0], items, **TEXT, **ENTRIES[name])
    assert len(huge) > 10**6 and np.isfinite(model.scores([1, 2])).all(axis=None)
    assert model.trained.items.attribute("about").features.sizes.max() == 64


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ([0.1, 0.2], "has 2 numbers, and .* has 3"),
        ([0.1, np.nan, 0.3], "missing, infinite"),
        ("[0.1 0.2 ... 0.3]", "cut short"),
        ("red", "no vector"),
    ],
)
def test_a_bad_vector_is_refused(cell, message):
    items = pd.DataFrame({"item": [1, 2], "v": ["[0.5, 0.25, 1e-3]", str(cell)]})
    with pytest.raises(lensfm.LensfmError, match=message):
        features_of(pd.DataFrame({"user": 1, "item": [1, 2]}), items, attributes={"v": "vector"})


def test_new_vectors_must_have_the_length_of_the_models(topics):
    model = lensfm.fit(*topics, **CONTENT)
    with pytest.raises(lensfm.LensfmError, match="have 3 numbers, and the model's 12"):
        model.with_items(pd.DataFrame({"item": [999], "embedding": [[0.5, 0.1, 0.2]]}))


def test_prose_is_suggested_as_text_and_a_title_can_be_both(tmp_path):
    items = "item,title,blurb\n" + "".join(f"{n},Red hat {n},Made in year {n}\n" for n in range(30))
    files = {"ratings.csv": "user,item\n1,1\n2,1\n", "items.csv": items}
    (advice,) = pasted(" ".join(read_files(tmp_path, files).notes))
    advice["attributes"]["title"] = "text"
    dataset = read_files(tmp_path, files, **advice)
    assert dataset.summary()["item_attributes"] == ["title", "blurb"]
    assert dataset.items["title"][0] == "Red hat 0"


def test_a_rule_or_a_row_of_units_in_the_items_table_is_no_item(tmp_path):
    files = {"ratings.csv": "user,item\n1,1\n2,1\n", "items.csv": "item,kind\n-,text\n1,hat\n"}
    assert read_files(tmp_path, files).items["item"] == ["1"]

import io
import json
import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from helpers import IDS, Workspace
from lensfm.serving.titles import Titles
from scipy import sparse
from sklearn.datasets import load_svmlight_file

import lensfm
from lensfm.features.entities import Entities


def table(project, command):
    return pd.read_csv(io.StringIO(project.run(command)))


def test_recommend_leaves_out_test_rows_too(finished_project, made_up):
    ratings, items, _ = made_up
    top = table(finished_project, "lensfm recommend --user 3 -k 500")
    assert set(top.item) == set(items.item) - set(ratings.item[ratings.user == 3])
    assert top.score.is_monotonic_decreasing
    assert top.title.tolist() == items.set_index("item").title[top.item].tolist()
    assert "most rated" in finished_project.attempt("lensfm recommend --user nobody").stderr
    assert "did you mean 'ials'" in finished_project.refuses(
        "lensfm recommend --user 3 --model ial"
    )


@pytest.mark.parametrize("header", ["", "Title;Rating\n"])
def test_recommend_from_ones_own_ratings(finished_project, tmp_path, header):
    (tmp_path / "mine.csv").write_text(header + "film 12;5\n30;4,5\n")
    top = json.loads(
        finished_project.run(f"lensfm recommend --ratings {tmp_path}/mine.csv --format json")
    )
    mine = pd.DataFrame({"user": "me", "item": [12, 30], "rating": [5, 4.5]})
    expected = lensfm.load(finished_project.root / "data/models/ials").fold_in(mine).recommend("me")
    assert [row["item"] for row in top] == expected.item.tolist()
    (tmp_path / "mine.csv").write_text(header + "film 12;5\nFlim 13;4\n")
    error = finished_project.refuses(f"lensfm recommend --ratings {tmp_path}/mine.csv")
    assert re.search(r"line \d: no item.*did you mean 'Film 13 ", error)
    (tmp_path / "mine.csv").write_text(header + "film 12;5\n;4\n")
    assert "is empty" in finished_project.refuses(f"lensfm recommend --ratings {tmp_path}/mine.csv")
    (tmp_path / "mine.csv").write_text(header + "film 12;2\n")
    told = finished_project.attempt(f"lensfm recommend --ratings {tmp_path}/mine.csv").stderr
    assert "add some favourites" in told


def test_titles_as_people_type_them():
    names = [
        "Long Walk, The (1972)",
        "Café (Le café) (2001)",
        "Twin (1950)",
        "Twin (1990)",
        "1 (2006)",
    ]
    titles = Titles(Entities(list("12345"), names, []))
    typed = ["the long walk", "LONG WALK (1972)", "cafe", "twin 1990", "Twin (1950)", "1"]
    assert [titles.find(text) for text in typed] == [0, 0, 1, 3, 2, 0]
    assert titles.find("1", title_first=True) == 4
    with pytest.raises(lensfm.LensfmError, match=r"several.*1950.*1990"):
        titles.find("twin")


def test_similar_and_predict(finished_project, tmp_path):
    models = finished_project.root / "data/models"
    similar = table(finished_project, "lensfm similar 'film 12' -k 4")
    assert (
        similar.item.tolist()
        == lensfm.load(models / "ials").similar(12, 4).item.astype(int).tolist()
    )
    pairs = pd.DataFrame({"user": ["1", "=cmd()"], "item": [5, 6]})
    pairs.to_csv(tmp_path / "pairs.csv", index=False)
    found = table(Workspace(tmp_path), f"lensfm predict pairs.csv --model {models / 'mf'}")
    assert found.prediction.tolist() == pytest.approx(lensfm.load(models / "mf").predict(pairs))
    assert found.user.tolist() == ["1", "'=cmd()"]


def test_pairs_saved_as_floats_or_as_bare_ratings(finished_project, tmp_path):
    found = []
    for kind in (int, float):
        pairs = pd.DataFrame({"user": [1, 2], "item": [5, 6]}, dtype=kind)
        pairs.to_csv(tmp_path / "pairs.csv", index=False)
        found.append(table(finished_project, f"lensfm predict {tmp_path}/pairs.csv").prediction)
    (tmp_path / "pairs.csv").write_text("1\t5\t3\t900000000\n2\t6\t4\t900000000\n")
    found.append(table(finished_project, f"lensfm predict {tmp_path}/pairs.csv").prediction)
    assert found[0].tolist() == found[1].tolist() == found[2].tolist()
    versions = Entities(["1", "1.0", "2"], [None] * 3, [])
    assert versions.rows_meant(["1.0", "2.0", "2.00", "02"]).tolist() == [1, 2, -1, -1]


def test_export(finished_project, tmp_path):
    finished_project.run(f"lensfm export {tmp_path} --features user,item,genres,history")
    columns = np.array(json.loads((tmp_path / "columns.json").read_text()))
    for part in ("train", "test"):
        X, y = load_svmlight_file(
            tmp_path / f"{part}.libfm", n_features=len(columns), zero_based=True
        )
        assert abs(X - sparse.load_npz(tmp_path / f"{part}.npz")).max() < 1e-7
        assert (y == np.load(tmp_path / f"{part}_ratings.npy")).all()
    first = pd.read_parquet(finished_project.root / "data/scores/mf/predictions.parquet").iloc[0]
    assert {f"{side}={first[side]}" for side in IDS} <= set(columns[X[0].indices])
    assert "something other" in finished_project.refuses("lensfm export data --model mf")


def test_init_overwrites_nothing(tmp_path):
    (tmp_path / "params.yaml").write_text("mine")
    assert "params.yaml exists" in Workspace(tmp_path).refuses("lensfm init .")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_the_report_stands_alone_and_escapes_titles(project, made_up):
    hostile = '<script>alert("x")</script><img src=x>'
    made_up[1].assign(title=hostile).to_csv(
        project.root / "data/sources/shop/items.csv", index=False
    )
    project.repro()
    tags, texts = [], []
    parser = HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), texts.append
    parser.feed((project.root / "data/report/index.html").read_text())
    assert not {"script", "img", "link"} & {name for name, _ in tags}
    assert not {"src", "href"} & {key for _, attributes in tags for key, _ in attributes}
    assert hostile in texts and [name for name, _ in tags].count("svg") == 4
    low, value, high = (
        project.json("metrics/intervals.json")["models"]["mf"]["rmse"][k]
        for k in ("low", "value", "high")
    )
    assert low < value == project.json()["mf"]["rmse"] < high
    assert f"{low:.4f} to {high:.4f}" in texts

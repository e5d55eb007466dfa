import io
import json
import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from helpers import IDS, SMALL_MODELS, Workspace, rmse
from scipy import sparse
from sklearn.datasets import load_svmlight_file

import lensfm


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


@pytest.mark.parametrize("header", ["", "Item;Rating\n"])
def test_recommend_from_ones_own_ratings(finished_project, tmp_path, header):
    def attempt(rows):
        (tmp_path / "mine.csv").write_text(header + rows)
        return finished_project.attempt(
            f"lensfm recommend --ratings {tmp_path}/mine.csv --format json"
        )

    mine = pd.DataFrame({"user": "me", "item": [12, 30], "rating": [5, 4.5]})
    expected = lensfm.load(finished_project.root / "data/models/ials").fold_in(mine).recommend("me")
    assert [
        row["item"] for row in json.loads(attempt("film 12;5\n30;4,5\n").stdout)
    ] == expected.item.tolist()
    mistyped = attempt("film 12;5\nFlim 13;4\n")
    assert not mistyped.returncode and re.search(
        r"matched 1 of 2.*line \d: no item.*did you mean 'Film 13 ", mistyped.stderr
    )
    assert "is empty" in attempt("film 12;5\n;4\n").stderr
    assert "most rated" in attempt("film 12;0.5\n").stderr


def test_lists_for_several_users_and_for_all(finished_project, made_up, tmp_path):
    ratings, items, users = made_up
    both = table(finished_project, "lensfm recommend --user 3 --user 4 -k 2")
    assert both.user.tolist() == [3, 3, 4, 4]
    (tmp_path / "users.txt").write_text("3\n4\n")
    assert table(finished_project, f"lensfm recommend --users {tmp_path}/users.txt -k 2").equals(
        both
    )
    items.item[:40].to_csv(tmp_path / "stock.csv", index=False)
    (tmp_path / "gone.txt").write_text("7\n8\n")
    options = f"--all-users -k 3 --where year>1960 --items {tmp_path}/stock.csv"
    options += f" --exclude {tmp_path}/gone.txt"
    for name, read in (("lists.csv", pd.read_csv), ("lists.parquet", pd.read_parquet)):
        finished_project.run(f"lensfm recommend {options} --output {tmp_path / name}")
        lists = read(tmp_path / name).astype({"user": int, "item": int})
        assert list(lists) == [*IDS, "score", "rank", "title"] and set(lists.user) == set(
            users.user
        )
        assert set(lists.item) <= set(items.item[:40][items.year > 1960]) - {7, 8}
        assert lists.merge(ratings, on=IDS).empty
        before = (tmp_path / name).read_bytes()
        refused = finished_project.refuses(
            f"lensfm recommend --all-users --where colour=red --output {tmp_path / name}"
        )
        assert "no attribute 'colour'" in refused and (tmp_path / name).read_bytes() == before


def test_a_basket_and_its_explanation(finished_project):
    top = table(finished_project, "lensfm recommend --basket 12 --basket 'film 30' --explain -k 3")
    assert top.because.str.contains("Film 12 .*[+-]").all() and not {12, 30} & set(top.item)


def test_plain_ids_come_out_exact_and_formulas_are_read_back(tmp_path):
    ids = ["-3Zx_a", "+4915", "@ann", "=cmd()", "-1+SUM(A1)"]
    ratings = pd.DataFrame({"user": ids, "item": "x", "rating": range(5)})
    lensfm.fit(ratings, features=IDS, solver="sgd").save(tmp_path / "model")
    ratings.to_csv(tmp_path / "pairs.csv", index=False)
    first = Workspace(tmp_path).attempt("lensfm predict pairs.csv --model model")
    assert pd.read_csv(io.StringIO(first.stdout)).user.tolist() == [
        *ids[:3],
        "'=cmd()",
        "'-1+SUM(A1)",
    ]
    assert "a spreadsheet would run" in first.stderr
    (tmp_path / "pairs.csv").write_text(first.stdout)
    assert Workspace(tmp_path).run("lensfm predict pairs.csv --model model") == first.stdout


def test_the_metrics_as_tables_for_papers_and_programs(project):
    project.set(models={"my_mf": SMALL_MODELS["mf"], "ials": SMALL_MODELS["ials"]})
    project.repro()
    own = project.json("metrics/intervals.json")["models"]["my_mf"]["rmse"]
    figures = "{value:.4f}@ ({low:.4f}, {high:.4f})".format_map(own)
    assert r"| my\_mf | **" + figures.replace("@", "**") in project.run(
        "lensfm metrics --format markdown"
    )
    assert r"my\_mf & \textbf{" + figures.replace("@", "}") in project.run(
        "lensfm metrics --format latex"
    )
    rows = table(project, "lensfm metrics --format csv")
    assert rows.iloc[0].tolist() == [
        "my_mf",
        "rmse",
        *own.values(),
        True,
        "shop",
        "random, test_fraction 0.2, seed 0",
    ]
    assert rows.model[rows.best & (rows.metric == "catalog_ndcg_at_k")].tolist() == ["ials"]
    earlier = json.loads(project.run("lensfm metrics HEAD --format json --metric mae"))
    assert [row["model"] for row in earlier] == ["mf", "(mean rating)"]
    printed = project.run("lensfm metrics")
    assert max(map(len, printed.splitlines())) <= 100 and "(random order)" in printed


@pytest.mark.filterwarnings("ignore:.*does not know")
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
    train, test = (pd.read_csv(tmp_path / f"{part}.csv") for part in ("train", "test"))
    refitted = lensfm.fit(train, **SMALL_MODELS["mf"])
    assert rmse(refitted.predict(test), test.rating) == pytest.approx(
        finished_project.json()["mf"]["rmse"], abs=1e-6
    )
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


def test_a_watchlist_of_titles_is_the_candidates_and_is_not_overwritten(finished_project, tmp_path):
    (path := tmp_path / "watch.csv").write_text(
        "Date,Name\n2024-01-01,Film 12\n2024-01-01,Film 30\n"
    )
    command = f"lensfm recommend --basket 5 --items {path}"
    assert set(table(finished_project, command).item) == {12, 30}
    assert "the basket: Film 5 " in finished_project.attempt(command).stderr
    assert "which this command reads" in finished_project.refuses(f"{command} --output {path}")
    assert path.read_text().startswith("Date")

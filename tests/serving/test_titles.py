"""Titles as people type them, and as Letterboxd and IMDb export them."""

import io
import logging

import numpy as np
import pandas as pd
import pytest
from helpers import DEFAULTS, Workspace

import lensfm
from lensfm.features.entities import Entities
from lensfm.serving.lookup import ItemLookup

FILMS = [
    "Quiet Pier (1961)",
    "The Glass Field (1988)",
    "Glass Field, The (2015)",
    "Dry Creek (2003)",
    "5 (1999)",
    "Kite (1970)",
]


def lookup(titles, counts=None):
    items = Entities([str(n) for n in range(1, len(titles) + 1)], titles, [])
    return ItemLookup(items, np.array(counts or [1] * len(titles)))


def test_titles_as_people_type_them():
    titles = lookup(
        ["Long Walk, The (1972)", "Café (Le café) (2001)", "Twin (1950)", "Twin (1990)", "1 (2006)"]
    )
    typed = ["the long walk", "LONG WALK (1973)", "cafe", "twin 1990", "Twin (1950)", "1"]
    assert [titles.find(text) for text in typed] == [0, 0, 1, 3, 2, 0]
    assert titles.by_title("1") == 4
    with pytest.raises(lensfm.LensfmError, match=r"several.*1950.*1990"):
        titles.find("twin")
    with pytest.raises(lensfm.LensfmError, match=r"no item.*did you mean 'Long Walk"):
        titles.find("The Long Walk (2025)")


def test_signs_and_marks_tell_titles_apart_and_suggestions_go_by_popularity():
    names = [
        "C# Basics",
        "C++ Basics",
        "C Basics",
        "パン",
        "バン",
        "Sky Saga: A",
        "Sky Saga: Part Four",
    ]
    titles = lookup(names, [1, 1, 1, 1, 1, 2, 9])
    assert [titles.find(name.lower()) for name in names] == list(range(7))
    with pytest.raises(lensfm.LensfmError, match="did you mean 'Sky Saga: Part Four'"):
        titles.find("sky saga")


@pytest.fixture(scope="module")
def model():
    rows = [(u, i, 1 + (u + i) % 5) for u in range(9) for i in range(1, 7)]
    items = pd.DataFrame(
        {"item": range(1, 7), "title": FILMS, "imdbId": [f"000007{n}" for n in range(1, 7)]}
    )
    return lensfm.fit(
        pd.DataFrame(rows, columns=["user", "item", "rating"]), items, **DEFAULTS["ease"]
    )


def history(model, text):
    """The ratings by item id that a file gives a new user."""
    folded = model.fold_in(pd.read_csv(io.StringIO(text)), user="me").trained
    ((items, values),) = folded.queries(folded.users.rows_of(["me"])).history
    return dict(zip(model.items[items], values.tolist(), strict=True))


def test_a_letterboxd_export(model):
    rows = [
        ("Quiet Pier", 2021, 5),
        ("The Glass Field", 2016, 4.5),
        ("Unheard Of", 2024, 3),
        ("2", 2019, 1),
        ("5", 1999, 2),
        ("Kite", 1970, ""),
    ]
    text = "Date,Name,Year,Letterboxd URI,Rating\n" + "".join(
        f"2024-02-03,{n},{y},u,{r}\n" for n, y, r in rows
    )
    with pytest.warns(
        UserWarning, match=r"matched 3 of 6 rows.*Quiet Pier \(2021\).*Unheard Of.*'2 \(2019\)'"
    ):
        assert history(model, text) == {3: 4.5, 5: 2}


def test_an_imdb_export_is_rescaled_and_matched_by_id_first(model, caplog):
    header = "Const,Your Rating,Date Rated,Title,Title Type,IMDb Rating,Year\n"
    text = (
        header
        + "tt0000071,10,2024-01-05,Le Quai,Movie,6.1,1961\n"
        + "tt0000999,1,2024-01-06,Dry Creek,Movie,7.0,2003\n"
    )
    with caplog.at_level(logging.INFO, "lensfm"):
        assert history(model, text) == {1: 5, 4: 1}
    assert "IMDb's ratings of 1 to 10 are rescaled to 1 to 5" in caplog.text


def test_a_number_among_titles_is_no_id_and_another_sites_id_is_not_ours(model):
    with pytest.warns(UserWarning, match="matched 2 of 3"):
        assert history(model, "film,rating\nkite,4\ndry creek,3\n2,5\n") == {6: 4, 4: 3}
    assert history(model, "id,title,rating\n1,Dry Creek,4\n") == {4: 4}


def test_the_command_lists_for_an_export_and_never_advises_dataset_yaml(model, tmp_path):
    model.save(tmp_path / "model")
    command, folder = "lensfm recommend --model model --ratings mine.csv", Workspace(tmp_path)
    (tmp_path / "mine.csv").write_text(
        "Date,Name,Year,Letterboxd URI,Rating\n01/02/2024,Kite,1970,u,5\n01/03/2024,New,2030,u,4\n"
    )
    done = folder.attempt(command)
    assert len(pd.read_csv(io.StringIO(done.stdout))) == 5 and "matched 1 of 2" in done.stderr
    for text in (
        b"what,how\na,b\n",
        "title,rating\nCafé,4\n".encode("latin-1"),
        b"title;rating\nKite;1,234\n",
    ):
        (tmp_path / "mine.csv").write_bytes(text)
        assert "dataset.yaml" not in folder.refuses(command)


def test_with_its_year_one_part_of_a_title_will_do():
    names = [
        "Sky Saga: Episode IV - A Fresh Start (1977)",
        "Sky Saga: Episode V - The Reply (1980)",
        "Old Man (2003)",
        "Pair: One (1990)",
        "Pair: Two (1990)",
    ]
    titles = lookup(names)
    asked = [
        ("Sky Saga", 1977),
        ("The Reply", 1980),
        ("Oldman", 2003),
        ("Pair", 1990),
        ("The Reply", 1999),
    ]
    assert [titles.by_title(*each) for each in asked] == [0, 1, 2, -1, -1]


def test_the_original_title_is_tried_and_a_zero_is_no_rating(model):
    assert history(model, "Title,Original Title,Year,Your Rating\nDrachen,Kite,1970,4\n") == {6: 4}
    with pytest.warns(UserWarning, match="passed over 1 rows with a rating outside"):
        assert history(model, "Title,My Rating,Shelf\nKite,5,read\nDry Creek,0,to-read\n") == {6: 5}
    with pytest.raises(lensfm.LensfmError, match="outside the model's scale"):
        history(model, "Title,Rating\nKite,9\nDry Creek,7\nQuiet Pier,3\n")


def test_a_list_below_its_own_description_is_read_with_its_years_and_files_add_up(model, tmp_path):
    model.save(tmp_path / "model")
    (tmp_path / "list.csv").write_text(
        "A list export\nDate,Name,Tags,URL\n2023-01-01,For later,,x\n\n"
        "Position,Name,Year,URL\n1,Kite,2022,x\n2,Glass Field,2015,x\n"
    )
    (tmp_path / "a.csv").write_text("Kite,5\n")
    (tmp_path / "b.csv").write_text("title\nDry Creek\n")

    def listed(options):
        return set(
            pd.read_csv(
                io.StringIO(Workspace(tmp_path).run(f"lensfm recommend --model model {options}"))
            ).item
        )

    assert listed("--basket 1 --items list.csv") == {3}
    assert listed("--basket 1 --items list.csv --items b.csv") == {3, 4}
    assert listed("--ratings a.csv --ratings b.csv") == {1, 2, 3, 5}

"""Each error's advice, pasted at the end of dataset.yaml as a user would."""

import re

import pytest
import yaml
from helpers import rows_of

from lensfm import LensfmError
from lensfm.data.descriptor import read_descriptor
from lensfm.data.source import read_source

RATED = "user,item,rating\n1,a,4\n2,b,3\n"
# The files, what dataset.yaml has already, and the first row once the first advice is followed.
CASES = {
    "another file": ({"log.csv": RATED}, "", ("1", "a", 4)),
    "a folder of days": ({"days/1.csv": RATED}, "", ("1", "a", 4)),
    "two files": ({"ratings.csv": RATED, "ratings.tsv": RATED}, "", ("1", "a", 4)),
    "no header": ({"log.dat": "1,2,x,y,z\n"}, "ratings: {file: log.dat}", ("1", "2", 1)),
    "unknown names": ({"ratings.csv": "who,what\na,b\n"}, "", ("a", "b", 1)),
    "one unknown name": ({"ratings.csv": "who,what\na,b\n"}, "columns: {user: who}", ("a", "b", 1)),
    "two users": ({"ratings.csv": "customer,member,item\n1,ann,b\n"}, "", ("1", "b", 1)),
    "an odd rating": ({"ratings.csv": "user,item,my_score\n1,a,4\n"}, "", ("1", "a", 4)),
    "swapped": ({"ratings.csv": "1,2,881250949,3\n"}, "", ("1", "2", 3, 881250949)),
    "a quote": (
        {"log.tsv": 'user\titem\n1\t"a" b\n'},
        "ratings: {file: log.tsv}",
        ("1", '"a" b', 1),
    ),
    "a backslash": ({"ratings.csv": 'user,item\n1,"a \\"b\\""\n'}, "", ("1", 'a "b"', 1)),
    "Windows": ({"ratings.csv": "user,item\n1,é\n".encode("cp1252")}, "", ("1", "é", 1)),
    "UTF-16": ({"ratings.csv": RATED.encode("utf-16")}, "", ("1", "a", 4)),
    "not Latin-1": ({"ratings.csv": "user,item\n1,é\n"}, "encoding: latin-1", ("1", "é", 1)),
    "a decimal mark": ({"ratings.csv": "user;item;rating\n1;a;1,234\n"}, "", ("1", "a", 1234)),
    "a word": ({"ratings.csv": RATED + "3,c,n/a\n3,d,-1\n"}, "missing: [-1]", ("1", "a", 4)),
    "off the scale": ({"ratings.csv": RATED + "3,c,9\n"}, "scale: [1, 5]", ("1", "a", 4)),
    "a guest": ({"ratings.csv": RATED + ",c,3\n"}, "", ("1", "a", 4)),
    "an event": (
        {"ratings.csv": "user,item,event\n1,a,buy\n1,b,view\n"},
        "weights: {buy: 5}",
        ("1", "a", 5),
    ),
    "day or month": (
        {"ratings.csv": "user,item,date\n1,a,02/01/1970\n"},
        "",
        ("1", "a", 1, 86_400),
    ),
    "a sheet's day": ({"ratings.csv": "user,item,date\n1,a,25570\n"}, "", ("1", "a", 1, 86_400)),
    "no date": ({"ratings.csv": "user,item,date\n1,a,week 3\n"}, "", ("1", "a", 1)),
    "two dates": (
        {"ratings.csv": "user,item,sold,sent\n1,a,1970-01-02,1970-01-05\n"},
        "",
        ("1", "a", 1, 86_400),
    ),
    "lists": ({"train.txt": "0 9 17\n1 10 17 6 9 14 1\n2 3\n"}, "", ("0", "9", 1)),
    "lists of names": ({"train.txt": "ann oats rye\nbob rye\n"}, "", ("ann", "oats", 1)),
    "ragged tabs": (
        {
            "ratings.csv": "1,1,3\n",
            "items.dat": "id\tname\tby\n1\tA, B\tC\t\n2\tD\tE\t Jr\t\n3\tF\tG\t\n",
        },
        "",
        ("1", "1", 3),
    ),
    "the items' key": ({"ratings.csv": RATED, "items.csv": "code,kind\na,x\n"}, "", ("1", "a", 4)),
    "a flag": ({"ratings.csv": "user,item,wanted\n1,a,0\n1,b,1\n"}, "", ("1", "a", 0)),
}


def read(folder, text):
    (folder / "dataset.yaml").write_text(text)
    return read_source(folder, read_descriptor(folder))


@pytest.mark.parametrize("case", CASES)
def test_every_piece_of_advice_works_when_pasted(tmp_path, case):
    files, present, first_row = CASES[case]
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    with pytest.raises(LensfmError) as caught:
        read(tmp_path, present)
    lines = re.findall(r"`([^`]*)`", str(caught.value))
    datasets = [read(tmp_path, f"{present}\n{line}\n") for line in lines]
    assert rows_of(datasets[0])[0] == first_row


@pytest.mark.parametrize("line", ["names: [item, user]", "quoted: false", "separator: ','"])
def test_a_tables_key_at_the_top_level_is_shown_in_its_place(tmp_path, line):
    (tmp_path / "ratings.csv").write_text("1,2\n")
    with pytest.raises(LensfmError, match="is a key of one table") as caught:
        read(tmp_path, line)
    (advice,) = re.findall(r"`([^`]*)`", str(caught.value))
    assert yaml.safe_load(advice) == {"ratings": yaml.safe_load(line)}
    assert len(read(tmp_path, advice).ratings) == 1

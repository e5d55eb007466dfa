"""Models on disk, in this format and in every earlier one."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import DEFAULTS, IDS, ROOT

import lensfm

MF = {"features": IDS, "solver": "sgd", "rank": 4}
BAYES = DEFAULTS["bayes_fm"] | {"rank": 4, "epochs": 30}


@pytest.fixture(scope="module")
def model(made_up):
    return lensfm.fit(*made_up, **BAYES)


def test_saving_replaces_a_model_and_nothing_else(model, tmp_path):
    model.save(tmp_path / "model")
    model.save(tmp_path / "model")
    with pytest.raises(lensfm.LensfmError, match="something other than a model"):
        model.save(tmp_path)
    assert sorted(path.name for path in tmp_path.rglob("*")) == [
        "arrays.npz",
        "model",
        "model.json",
    ]


def test_a_full_disk_leaves_the_old_model(model, tmp_path, monkeypatch):
    def full(path, **_):
        path.write_bytes(b"PK")
        raise OSError(28, "No space left on device")

    model.save(tmp_path / "model")
    monkeypatch.setattr(np, "savez", full)
    with pytest.raises(OSError, match="No space"):
        model.save(tmp_path / "model")
    assert lensfm.load(tmp_path / "model").settings == model.settings
    assert len(list(tmp_path.iterdir())) == 1


def test_a_damaged_or_later_model_is_refused(model, tmp_path):
    model.save(tmp_path)
    index, arrays = tmp_path / "model.json", tmp_path / "arrays.npz"
    index.write_text(json.dumps(json.loads(index.read_text()) | {"format_version": 99}))
    with pytest.raises(lensfm.LensfmError, match="format version 99"):
        lensfm.load(tmp_path)
    arrays.write_bytes(arrays.read_bytes()[:1000])
    with pytest.raises(lensfm.LensfmError, match="damaged"):
        lensfm.load(tmp_path)


@pytest.mark.filterwarnings("ignore:.*(does not know|lacks|most rated)")
@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize(
    "folder",
    sorted((ROOT / "tests/formats").glob("*/*/")),
    ids=lambda p: f"{p.parent.name}-{p.name}",
)
def test_models_of_every_released_format_open_whole(folder, saved_again, tmp_path):
    """Fitted on generated ratings. Never write them again: a new format gets a new folder."""
    model, expected = lensfm.load(folder), json.loads(folder.with_suffix(".json").read_text())
    if saved_again:
        model.save(tmp_path)
        model = lensfm.load(tmp_path)
    pairs = pd.DataFrame(expected["pairs"])
    assert model.predict(pairs) == pytest.approx(expected["predictions"], abs=1e-5)
    assert model.recommend(1, k=3).item.tolist() == expected["top"]
    if "std" in expected:
        assert model.predict(pairs, return_std=True)[1] == pytest.approx(expected["std"], abs=1e-5)
    if "folded_in" in expected:
        new = pairs.assign(user="new", rating=4)
        assert model.fold_in(new).predict(new) == pytest.approx(expected["folded_in"], abs=1e-5)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_another_models_arrays_or_none_are_refused(version, tmp_path, made_up):
    folder = shutil.copytree(ROOT / f"tests/formats/{version}/sgd", tmp_path / "model")
    lensfm.fit(made_up[0], **MF).save(tmp_path / "other")
    for other in (tmp_path / "other", ROOT / f"tests/formats/{version}/gibbs"):
        shutil.copy(other / "arrays.npz", folder)
        with pytest.raises(lensfm.LensfmError, match="damaged"):
            lensfm.load(folder)
    (folder / "arrays.npz").unlink()
    with pytest.raises(lensfm.LensfmError, match=r"arrays\.npz is missing"):
        lensfm.load(folder)

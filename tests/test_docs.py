"""Each page's examples, in order, in a project that has run the default pipeline on ml-100k."""

import json
import operator
import os
import re
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.request import urlopen

import pytest
import yaml
from helpers import ROOT, Workspace, small

import lensfm

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TUTORIAL_DATA = "ml-latest-small" if os.environ.get("MOVIELENS_MIRROR") else "ml-100k"
BLOCK = re.compile(r"^```(sh|python|yaml|csv)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def default_project(tmp_path_factory, ml100k_files):
    project = Workspace.new(tmp_path_factory.mktemp("default") / "project")
    project.repro()
    project.commit()
    return project


def merged(old, new):
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return old | {key: merged(old.get(key), value) for key, value in new.items()}


def shorten_fits(root, examples):
    """For a page with new data or a new split, keep the models that it names, with few epochs."""
    params = yaml.safe_load((root / "params.yaml").read_text())
    used = {"mf", *re.findall(r"\w+", examples)}
    if "lensfm recommend" in examples:
        used.add(params["recommend"]["model"])
    params["models"] = {
        name: small(entry) for name, entry in params["models"].items() if name in used
    }
    (root / "params.yaml").write_text(yaml.safe_dump(params, sort_keys=False))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_examples(page, default_project, tmp_path):
    root, script = shutil.copytree(default_project.root, tmp_path / "project"), ""
    blocks = BLOCK.findall(page.read_text())
    examples = "".join(text for _, text in blocks)
    if re.search(r"^(dataset|split):", examples, re.MULTILINE):
        shorten_fits(root, examples)
    for language, text in blocks:
        # Without a mirror, ml-100k is the only release that a package index has.
        text = text.replace("dataset: ml-latest-small", f"dataset: {TUTORIAL_DATA}")
        if language == "python" and not re.match(r"# \S+\.py\n", text):
            script += text
        elif language == "sh":
            subprocess.run(["bash", "-ec", text], cwd=root, check=True)
        else:
            name, content = text.removeprefix("# ").split("\n", 1)
            name, _, replaced = name.partition(", ")
            if name == "params.yaml":
                combine = operator.or_ if replaced else merged
                params = combine(yaml.safe_load((root / name).read_text()), yaml.safe_load(content))
                content = yaml.safe_dump(params, sort_keys=False)
            (root / name).parent.mkdir(exist_ok=True)
            (root / name).write_text(content)
    subprocess.run([sys.executable, "-W", "error", "-c", script], cwd=root, check=True)


def test_the_manuals_server_answers_concurrent_requests(default_project, tmp_path):
    (tmp_path / "server.py").write_text(BLOCK.search((ROOT / "docs/serving.md").read_text())[2])
    folder = default_project.root / "data/models/blend"
    model, expected = lensfm.load(folder), {}
    for n in range(1, 41):
        expected[f"users/{n}"] = model.recommend(n).item.tolist()
        expected[f"basket?item={n}&item=50"] = model.recommend(history=[n, 50]).item.tolist()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        number, port = listener.fileno(), listener.getsockname()[1]
        command = [sys.executable, "-m", "uvicorn", "server:app", "--fd", str(number)]
        environment = os.environ | {"MODEL": str(folder)}
        server = subprocess.Popen(command, cwd=tmp_path, env=environment, pass_fds=[number])

        def items(path):
            with urlopen(f"http://127.0.0.1:{port}/{path}", timeout=120) as answer:
                return [each["item"] for each in json.load(answer)]

        try:
            with ThreadPoolExecutor(16) as pool:
                assert list(pool.map(items, expected)) == list(expected.values())
        finally:
            server.terminate()
            server.wait()


def test_the_readmes_table_is_what_the_pipeline_prints(default_project):
    def numbers(text):
        return [float(each) for each in re.findall(r"\d\.\d{4}", text)]

    shown = PAGES[0].read_text().split("```text")[1].split("```")[0]
    assert numbers(shown) == pytest.approx(
        numbers(default_project.run("lensfm metrics")), abs=0.006
    )


def test_the_default_models_keep_their_order(default_project):
    metrics = default_project.json()
    assert metrics["bayes_fm"]["rmse"] < 0.87 < metrics["fm"]["rmse"] < metrics["mf"]["rmse"] < 0.92
    ndcg = {model: own["catalog_ndcg_at_k"] for model, own in metrics.items()}
    assert ndcg["blend"] > ndcg["ials"] > 1.4 * ndcg["popular"]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]+)#?([^)]*)\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE)
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings
        ]

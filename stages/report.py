"""Gather every model's scores into the metrics, the curves and the HTML page."""

from lensfm.core.project import BASELINES, METRICS, PREPARED, REPORT, SCORES, Project
from lensfm.core.storage import new_folder
from lensfm.evaluation.scores import read_scores
from lensfm.pipeline.reporting import remove_former_models, write_results
from lensfm.pipeline.running import run


def main(project: Project) -> None:
    remove_former_models(SCORES, project.models)
    scores = [read_scores(SCORES / name) for name in project.models]
    baselines = [read_scores(folder) for folder in sorted(BASELINES.glob("[0-9]"))]
    with new_folder(REPORT) as folder:
        print(write_results(project, scores, baselines, PREPARED, folder, METRICS))


if __name__ == "__main__":
    run(main)

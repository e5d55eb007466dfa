"""The `lensfm` command. Each command imports what it needs when it runs, so `--help` is quick."""

import typer

from lensfm.cli import experiment, export, refit, scaffold, serve
from lensfm.core.command import as_command

app = typer.Typer(
    help="Use and compare the models of a lensfm project.\n\n"
    "Start with `lensfm init my-project`, run `dvc repro` in it, and then try "
    "`lensfm recommend --user 196`. `lensfm COMMAND --help` has examples.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    scaffold.init,
    experiment.metrics,
    serve.recommend,
    serve.similar,
    serve.audience,
    serve.predict,
    refit.refit,
    export.export,
    export.vectors,
    experiment.compare,
    experiment.table,
    experiment.cv,
    experiment.tune,
    scaffold.pin,
):
    app.command()(command)


def main() -> None:
    with as_command():
        app()

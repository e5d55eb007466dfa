"""`make bench`: the tables of docs/speed.md."""

from benchmarks.clicks import click_speed_rows
from benchmarks.commands import command_rows, python_rows, versus_rows
from benchmarks.common import machine, write_tables
from benchmarks.cores import core_rows
from benchmarks.fits import fit_rows, ranker_rows, sasrec_rows
from benchmarks.kernels import kernel_rows
from benchmarks.serving import pipeline_rows, request_rows, serving_rows

if __name__ == "__main__":
    tables = {
        "machine": lambda: [{"Machine": machine()}],
        "fits": fit_rows,
        "rankers": ranker_rows,
        "sasrec": sasrec_rows,
        "clicks": click_speed_rows,
        "cores": core_rows,
        "commands": command_rows,
        "versus": versus_rows,
        "python": python_rows,
        "serving": serving_rows,
        "pipelines": pipeline_rows,
        "requests": request_rows,
        "kernels": kernel_rows,
    }
    write_tables("speed.md", tables)

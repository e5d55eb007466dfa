"""`make bench`: the tables of docs/speed.md."""

import logging

from benchmarks.commands import command_rows, python_rows, versus_rows
from benchmarks.common import machine, options, wanted, write_table
from benchmarks.fits import fit_rows
from benchmarks.kernels import kernel_rows

if __name__ == "__main__":
    logging.disable(logging.WARNING)
    options()
    tables = {
        "machine": lambda: [{"Machine": machine()}],
        "fits": fit_rows,
        "commands": command_rows,
        "versus": versus_rows,
        "python": python_rows,
        "kernels": kernel_rows,
    }
    for name, rows in tables.items():
        if wanted(name):
            write_table("speed.md", name, list(rows()))

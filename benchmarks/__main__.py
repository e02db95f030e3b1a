"""`python -m benchmarks`: runs `measure_rows` of each named module, and prints all rows as one table."""

from enum import StrEnum
from importlib import import_module
from typing import Annotated, Any

import typer

from benchmarks.support.results import format_table
from deploy.cli.common import JsonOption, format_example
from deploy.terminal.output import handle_command_errors, print_message, print_result
from hal.errors import BadInput

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
BenchmarkName = StrEnum(
    "BenchmarkName",
    "startup scaling loop memory reactions wires contact_force unfolding bus primitives report training release",
)


@app.command(epilog=format_example("python -m benchmarks startup loop --seconds 10"))
def main(
    names: Annotated[list[BenchmarkName] | None, typer.Argument(help="Default: all of them.")] = None,
    seconds: Annotated[float, typer.Option(min=1, max=86_400, help="The length of each timed run.")] = 60.0,
    only: Annotated[str, typer.Option(help="With scaling or release: only the cases whose name contains this.")] = "",
    as_json: JsonOption = False,
) -> None:
    """Measure reachstack beside its peers, and print a table in Markdown. Run it on an otherwise idle computer."""
    if only and names not in ([BenchmarkName.scaling], [BenchmarkName.release]):
        raise BadInput("--only requires the single benchmark scaling or release")
    rows: list[dict[str, Any]] = []
    try:
        for name in names or BenchmarkName:
            print_message(f"Measuring {name}.")
            for row in import_module(f"benchmarks.{name}").measure_rows(seconds, *filter(None, [only])):
                rows.append({"benchmark": name} | row)
    finally:  # prints the finished rows even if a later benchmark fails
        print_result({"rows": rows}, format_table(rows), as_json=as_json)


if __name__ == "__main__":
    with handle_command_errors():
        app()

"""`edgecc profile`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from . import shared

if TYPE_CHECKING:
    from ..profiling import Measurement

_MISSED = 3


@click.command("profile", short_help="Time an artifact on this machine.")
@click.argument("artifact", metavar="DIR|FILE", type=shared.PATH)
@shared.device_option
@shared.budget_option
@click.option("--threads", type=int, help="[default: as compiled, or 1 for a file]")
@shared.json_option
@click.pass_context
def command(context: click.Context, /, artifact: Path, as_json: bool, **options: Any) -> None:
    """Time an output folder or any .tflite file on this machine. A missed --budget exits 3."""
    from ..profiling import profile
    from .progress import showing_progress

    with showing_progress():
        measurement = profile(artifact, **options)
    if as_json:
        shared.print_json(measurement)
    else:
        _print(measurement)
    if measurement.verdict == "missed":
        context.exit(_MISSED)


def _print(measurement: Measurement) -> None:
    from ..report.wording import latency_text, plural
    from ..text import printable
    from ..units import format_ms

    threads, runs = plural(measurement.latency.threads, "thread"), plural(measurement.runs, "run")
    click.echo(f"{printable(measurement.artifact)} on this machine, {measurement.runtime}, {threads}")
    click.echo(f"median  {latency_text(measurement.latency)}")
    click.echo(f"tail    p90 {format_ms(measurement.p90_ms)}, p99 {format_ms(measurement.p99_ms)}, of {runs}")
    if measurement.budget_ms is not None:
        verb = "meets" if measurement.verdict == "met" else "misses"
        click.echo(f"{verb} the {format_ms(measurement.budget_ms)} budget on this machine")
    for note in measurement.notes:
        click.echo(f"note: {printable(note)}")

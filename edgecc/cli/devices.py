"""`edgecc devices`."""

import click

from . import shared


@click.command("devices", short_help="List the targets.")
@shared.json_option
def command(as_json: bool) -> None:
    """List the devices that --target takes by name, and what each prediction rests on."""
    from rich.table import Column, Table

    from ..cost.device import devices
    from ..text import printable

    listed = devices()
    if as_json:
        shared.print_json(
            [each.model_dump(mode="json", exclude={"profiles": {"__all__": {"prices_ns"}}}) for each in listed]
        )
        return
    table = Table(Column("target", no_wrap=True), "device", "runs on", "latency", box=None, pad_edge=False)
    for device in listed:
        if device.is_host:
            table.add_row(device.name, device.description, f"{device.default_backend}, cpu", "measured")
        for profile in device.profiles:
            fitted = ", ".join(name for name, evidence in profile.precisions.items() if evidence.basis == "fitted")
            others = any(evidence.basis != "fitted" for evidence in profile.precisions.values())
            basis = f"fitted for {fitted}{', else extrapolated' * others}" if fitted else "extrapolated"
            setting = printable(f"{profile.backend}, {profile.unit}")
            table.add_row(device.name, printable(device.description), setting, basis)
    shared.console().print(table)

"""Telling which target a piece of hardware is, so that one device's time is never taken for another's."""

import re
from fnmatch import fnmatchcase

from ..cost.device import Device, devices
from .protocol import DeviceError


def is_model_of(device: Device, model: str) -> bool:
    return any(model == pattern or fnmatchcase(model.lower(), pattern.lower()) for pattern in device.match)


def catalogued(model: str) -> Device | None:
    return next((device for device in devices() if is_model_of(device, model)), None)


def target_name(uri: str, model: str, wanted: Device | None) -> str:
    """The name to show times under. Hardware that is not the wanted device is refused."""
    if wanted is not None and is_model_of(wanted, model):
        return wanted.name
    known = catalogued(model)
    if wanted is None:
        return model if known is None else known.name
    if known is not None:
        way_out = f"Attach a {wanted.name}, or use --target {known.name}."
    elif wanted.is_host or wanted.match:
        way_out = "Attach the target, or make a target of this device with `edgecc characterize`."
    else:
        way_out = f"If it is, add it to the list `match` in {wanted.file}."
    raise DeviceError(f"the device at {uri} is {model!r}, and its time is not that of {wanted.name}", way_out)


def linux_model(board: str, cpuinfo: str) -> str:
    """A board names itself in its device tree. A PC has none, and goes by its processor."""
    processor = re.search(r"^model name\s*: *(.*)", cpuinfo, re.MULTILINE)
    return board.strip("\0\n ") or (processor[1].strip() if processor else "")

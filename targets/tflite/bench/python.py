"""Timing with `agent.py`, in a board's Python or in this one."""

import json
import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from edgecc.arrays import Feed
from edgecc.transport.bench import Breakdown
from edgecc.transport.protocol import Computed, Setting, Timed
from edgecc.transport.shell import Command, Job, Shell
from edgecc.transport.timing import Timing

from ..runtime import LiteRTRunner
from .files import RawFiles
from .layers import Call, layer_times

_AGENT = Path(__file__).with_name("agent.py")
_OLD_RUNTIME = "If the model is too new for it, upgrade ai-edge-litert on the device."


@dataclass(frozen=True)
class PythonBench:
    shell: Shell
    python: str
    runtime: str

    def time(self, artifacts: Sequence[Path], setting: Setting, pinning: Command) -> list[Timed]:
        files = {f"{number}.tflite": path.read_bytes() for number, path in enumerate(artifacts)}
        commands = [_arguments("time", setting, *files)]
        commands += [_arguments("calls", setting, name) for name in files if setting.layers]
        commands = [[*pinning, self.python, _AGENT.name, *each] for each in commands]
        timing, *profiles = self.shell.execute(Job(commands, files | _agent(), seconds=2 * setting.seconds)).steps
        if timing.status or len(answers := _answers(timing.text)) != len(artifacts):
            raise self.shell.failure(self.runtime, timing, _OLD_RUNTIME)
        results = []
        for number, (path, answer) in enumerate(zip(artifacts, answers, strict=True)):
            # The high-water mark of a process is only the first file's own.
            memory_bytes = (answer["memory_bytes"] or None) if number == 0 else None
            timed = Timing(tuple(answer["runs_ms"]), setting.threads, answer["cpu_share"]).timed(
                self.runtime, answer["first_ms"], memory_bytes
            )
            if profiles:
                found = _breakdown(path, profiles[number].text, memory_bytes)
                timed = replace(timed, layers=found.layers, notes=(*timed.notes, *found.notes))
            results.append(timed)
        return results

    def run(self, artifact: Path, feeds: Sequence[Feed], setting: Setting) -> Computed | None:
        if not (raw := RawFiles(artifact, feeds)).has_fixed_sizes:
            return None
        command = [self.python, _AGENT.name, "run", str(setting.threads), str(len(feeds)), "0.tflite"]
        files = {"0.tflite": artifact.read_bytes(), **raw.inputs, **_agent()}
        outcome = self.shell.execute(Job([command], files, raw.results))
        if outcome.steps[0].status:
            raise self.shell.failure(self.runtime, outcome.steps[0], _OLD_RUNTIME)
        return Computed(raw.outputs(outcome, self.shell.uri), self.runtime)


def ask_runtime(shell: Shell, python: str) -> tuple[str | None, str]:
    """The name of the runtime that this Python has, if any, and all that it said."""
    text = shell.execute(Job([[python, _AGENT.name, "runtime"]], _agent())).steps[0].text
    return next(iter(_answers(text)), None), text


def break_down(artifact: Path, setting: Setting) -> Breakdown:
    """In processes of their own, so that the memory is the model's alone."""

    def ask(verb: str, seconds: float) -> str:
        # -P keeps the agent's neighbours from hiding modules of the same names.
        command = [
            sys.executable,
            "-P",
            str(_AGENT),
            *_arguments(verb, replace(setting, seconds=seconds), str(artifact)),
        ]
        return subprocess.run(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
        ).stdout

    memory_bytes = next((answer["memory_bytes"] or None for answer in _answers(ask("time", 0))), None)
    return _breakdown(artifact, ask("calls", setting.seconds / 2), memory_bytes)


def _breakdown(artifact: Path, text: str, memory_bytes: int | None) -> Breakdown:
    calls = [Call(*each) for answer in _answers(text) for each in answer]
    layers = layer_times(LiteRTRunner(artifact).operators(), calls)
    reason = text.strip().rpartition("\n")[2] or "the profiler stopped"
    return Breakdown(layers, memory_bytes, () if _answers(text) else (f"There are no times for layers: {reason}",))


def _arguments(verb: str, setting: Setting, *names: str) -> list[str]:
    return [verb, str(setting.threads), str(setting.seconds), *names]


def _agent() -> dict[str, bytes]:
    return {_AGENT.name: _AGENT.read_bytes()}


def _answers(text: str) -> list[Any]:
    return [json.loads(line) for line in re.findall(r"^@agent (.*)$", text, re.MULTILINE)]

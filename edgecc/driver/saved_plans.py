"""A plan as `plan.json` holds it, and that plan for another training of the same model."""

import dataclasses
import sys
from pathlib import Path
from typing import Any, cast

from pydantic import TypeAdapter, ValidationError

from ..base import plugins
from ..errors import InputError
from ..graph.layers import layer_of
from ..kernels.blank import blank_layer
from ..precision import Precision
from ..search.choices import (
    RESHAPING,
    Algorithm,
    Choice,
    Drop,
    Kind,
    Merging,
    Plan,
    Region,
    Resolution,
    Setting,
    Variable,
    Width,
)
from ..search.effects import nodes_of
from ..search.plan_file import Change, PlanRecord
from ..search.proposals import Proposals
from ..search.study import Study
from ..search.technique import AlgorithmTechnique, GraphTechnique

_SETTINGS: dict[Kind, type] = {
    Kind.BLOCK: Drop,
    Kind.WIDTH: Width,
    Kind.RESOLUTION: Resolution,
    Kind.TOKENS: Merging,
    Kind.PRECISION: Region,
    Kind.ALGORITHM: Algorithm,
}
_WAY_OUT = "Give the plan.json of an earlier output folder, for a model of the same architecture and node names."


def saved(setting: Setting) -> dict[str, Any]:
    fields = TypeAdapter(type(setting)).dump_python(setting, mode="json")
    return {"type": type(setting).__name__, **fields} | (
        {"nodes": sorted(fields["nodes"])} if "nodes" in fields else {}
    )


def read_plan(path: Path) -> Plan:
    try:
        record = PlanRecord.model_validate_json(path.read_text(encoding="utf-8-sig"))
        plan = Plan(tuple(_choice(each) for each in record.choices if each.kind != "sharing"))
    except OSError as error:
        raise InputError(f"cannot read the plan {path}: {error.strerror}", _WAY_OUT) from None
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"{path} is no plan: {'.'.join(map(str, fault['loc']))} {fault['msg']}", _WAY_OUT) from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text", _WAY_OUT) from None
    if len({choice.variable for choice in plan}) < len(plan.choices):
        raise InputError(f"{path} has two choices of one kind for one place", "Keep one.")
    if len(plan.of_kind(*RESHAPING)) > 1:
        raise InputError(f"{path} has more than one choice of resolution or of tokens", "Keep one.")
    return plan


def require_fitting(choice: Choice, study: Study, proposals: Proposals) -> None:
    if reason := _why_unfit(choice, study, proposals):
        raise InputError(f"the plan's {choice.technique} at {choice.variable.name!r} does not fit: {reason}", _WAY_OUT)


def _why_unfit(choice: Choice, study: Study, proposals: Proposals) -> str | None:
    kind, setting, backend = choice.variable.kind, choice.setting, study.backend
    if kind is not Kind.ALGORITHM and getattr(proposals.techniques.get(choice.technique), "kind", None) is not kind:
        return f"no pass of that name is allowed to set a {kind.name.lower()}"
    if isinstance(setting, Drop | Width):
        return _why_not_offered(choice, proposals)
    if isinstance(setting, Resolution | Merging):
        return _why_not_reshaped(choice, study, proposals)
    nodes = {node.name: node for node in study.model.graph}
    if missing := sorted(nodes_of(choice) - nodes.keys()):
        return f"this model has no node {missing[0]!r}"
    if isinstance(setting, Region):
        is_supported = any(backend.supports(nodes[name], setting.precision) for name in setting.nodes)
        return None if is_supported else f"the {backend.name} back end cannot run it in {setting.precision}"
    node = nodes[choice.variable.name]
    if isinstance(setting, Algorithm):
        if not setting.is_exact and not isinstance(proposals.techniques.get(choice.technique), AlgorithmTechnique):
            return f"no pass of that name can fit {setting.name}"
        precision = Precision.FP32 if setting.is_exact else Precision.INT8
        offered = backend.algorithms(blank_layer(layer.shape, precision)) if (layer := layer_of(node)) else ()
        return None if setting.name in offered else f"the {backend.name} back end does not offer {setting.name} for it"
    from ..search.fitting.tables import table_of

    factors = setting.factors(layer.shape) if (layer := layer_of(node) or table_of(node)) else None
    has_room = factors and min(min(each.weight_shape) for each in factors) >= 1
    return None if has_room else f"that node has no room for {setting}"


def _why_not_reshaped(choice: Choice, study: Study, proposals: Proposals) -> str | None:
    rewrite = cast(GraphTechnique, proposals.techniques[choice.technique]).rewrite([choice])
    try:
        refusals = study.backend.refusals(rewrite(study.model.clone()).model)
    except InputError as error:
        return error.cause
    return f"the {study.backend.name} back end cannot run it: {refusals[0].reason}" if refusals else None


def _why_not_offered(choice: Choice, proposals: Proposals) -> str | None:
    """Which channels go, and what stands in for a block, is worked out afresh for these weights."""
    offers = [each.setting for each in proposals.choices_of([choice.technique]) if each.variable == choice.variable]
    if not isinstance(width := choice.setting, Width):
        return None if offers else "this model has no such block"
    totals = {each.total for each in offers if isinstance(each, Width)}
    return (
        None if width.total in totals and 0 < width.kept < width.total else "this model has no such group of channels"
    )


def _choice(change: Change) -> Choice:
    kind, fields = Kind[change.kind.upper()], change.setting or {}
    of_type = _SETTINGS.get(kind) or _form_named(change, str(fields.get("type")))
    setting: Setting = TypeAdapter(of_type).validate_python(fields)
    return Choice(Variable(kind, change.where), change.technique, setting, change.damage)


def _form_named(change: Change, name: str) -> type:
    """Only the module of the pass that made it is looked in."""
    form = getattr(sys.modules[plugins.load("passes", change.technique).__module__], name, None)
    if not (isinstance(form, type) and dataclasses.is_dataclass(form) and hasattr(form, "factors")):
        raise InputError(f"the pass {change.technique!r} has no form {name!r}", _WAY_OUT)
    return form

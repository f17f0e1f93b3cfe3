"""Generates the CustomResourceDefinitions from the models."""

from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema

from hpcjob_operator.api.base import VALIDATIONS
from hpcjob_operator.api.job import JobSpec
from hpcjob_operator.api.kinds import HPCJob, frozen_rules
from hpcjob_operator.api.partition import (
    PartitionSpec,
    PartitionStatus,
    ReservationSpec,
    ReservationStatus,
)
from hpcjob_operator.api.query import QuerySpec, QueryStatus
from hpcjob_operator.api.status import JobStatus
from hpcjob_operator.objects import API_VERSION, DOMAIN, Json
from hpcjob_selector import Allocation


class Column(NamedTuple):
    name: str
    path: str
    type: str = "string"
    wide: bool = False


class Kind(NamedTuple):
    name: str
    plural: str
    namespaced: bool
    spec: type[BaseModel]
    status: type[BaseModel]
    columns: tuple[Column, ...]


_READY = Column("Ready", '.status.conditions[?(@.type=="Ready")].status')
_AGE = Column("Age", ".metadata.creationTimestamp", "date")

KINDS = (
    Kind(
        "HPCJob",
        "hpcjobs",
        True,
        JobSpec,
        JobStatus,
        (
            Column("ID", ".status.jobId", "integer"),
            Column("Phase", ".status.phase"),
            Column("Reason", ".status.reason"),
            Column("Nodes", ".status.allocation.nodeCount", "integer"),
            Column("Switches", ".status.allocation.switches"),
            Column("Partition", ".status.partition", wide=True),
            Column("Attempt", ".status.attempt", "integer", wide=True),
            Column("Estimate", ".status.estimatedStartTime", wide=True),
            Column("NodeList", ".status.allocation.nodeList", wide=True),
        ),
    ),
    Kind(
        "HPCPartition",
        "hpcpartitions",
        False,
        PartitionSpec,
        PartitionStatus,
        (
            Column("Default", ".spec.default", "boolean"),
            Column("Nodes", ".status.nodes", "integer"),
            Column("Idle", ".status.idleNodes", "integer"),
            Column("Running", ".status.runningJobs", "integer"),
            Column("Pending", ".status.pendingJobs", "integer"),
            _READY,
        ),
    ),
    Kind(
        "HPCReservation",
        "hpcreservations",
        False,
        ReservationSpec,
        ReservationStatus,
        (
            Column("Type", ".spec.type"),
            Column("Start", ".spec.start"),
            Column("Duration", ".spec.duration"),
            Column("Nodes", ".status.nodes", "integer"),
            Column("Phase", ".status.phase"),
            _READY,
        ),
    ),
    Kind("HPCQuery", "hpcqueries", True, QuerySpec, QueryStatus, (Column("Type", ".spec.type"),)),
)


def definitions() -> list[Json]:
    return [_definition(kind) for kind in KINDS]


def _definition(kind: Kind) -> Json:
    spec, status = schema_of(kind.spec), schema_of(kind.status, defaults=False)
    root: Json = {"description": spec["description"], "type": "object"}
    if kind.spec is JobSpec:
        root = schema_of(HPCJob)
        root[VALIDATIONS] += frozen_rules()
        # The model keeps the record raw, so that an unknown version can be reported and left alone.
        record = schema_of(Allocation, defaults=False)
        status["properties"]["allocation"] = {
            **record,
            "x-kubernetes-preserve-unknown-fields": True,
        }
    # It has one writer, so the server need not track who owns each field.
    status["x-kubernetes-map-type"] = "atomic"
    root["properties"] = {"metadata": {"type": "object"}, "spec": spec, "status": status}
    root["required"] = ["spec"]
    columns = [
        {"name": name, "type": shown_as, "jsonPath": path, **({"priority": 1} if wide else {})}
        for name, path, shown_as, wide in (*kind.columns, _AGE)
    ]
    version = {
        "name": API_VERSION.partition("/")[2],
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": columns,
        "schema": {"openAPIV3Schema": root},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.plural}.{DOMAIN}"},
        "spec": {
            "group": DOMAIN,
            "scope": "Namespaced" if kind.namespaced else "Cluster",
            "names": {"kind": kind.name, "plural": kind.plural, "singular": kind.name.lower()},
            "versions": [version],
        },
    }


class _InFieldOrder(GenerateJsonSchema):
    def sort(self, value: Json, parent_key: str | None = None) -> Json:
        return value


def schema_of(model: type[BaseModel], defaults: bool = True) -> Json:
    """JSON Schema reduced to the structural form that Kubernetes accepts."""
    whole = model.model_json_schema(schema_generator=_InFieldOrder)
    named = whole.pop("$defs", {})

    def structural(schema: Any) -> Any:
        if not isinstance(schema, dict):
            return schema
        own = {key: value for key, value in schema.items() if key not in ("$ref", "anyOf", "title")}
        if "$ref" in schema:
            return structural({**named[schema["$ref"].rpartition("/")[2]], **own})
        options = [option for option in schema.get("anyOf", ()) if option != {"type": "null"}]
        if len(options) == 1:
            return structural({**options[0], **own})
        if {"type": "string"} in options:
            own["x-kubernetes-int-or-string"] = True
        elif options:
            own["type"] = "number"
        if own.get("default") is None or not defaults:
            own.pop("default", None)
        if isinstance(own.get("additionalProperties"), bool):
            del own["additionalProperties"]
        if "description" in own:
            own["description"] = " ".join(own["description"].split())
        if "properties" in own:
            own["properties"] = {name: structural(of) for name, of in own["properties"].items()}
        return {
            k: structural(v) if k in ("items", "additionalProperties") else v
            for k, v in own.items()
        }

    return dict(structural(whole))

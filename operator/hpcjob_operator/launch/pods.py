"""Builds a gang's pods from the templates, and the objects that go with them."""

from collections.abc import Iterator

from hpcjob_operator import objects
from hpcjob_operator.kube.paths import CONFIG_MAPS, SECRETS, Resource
from hpcjob_operator.launch import environment, mpi
from hpcjob_operator.launch.files import FOLDER, VOLUME, Files
from hpcjob_operator.launch.gang import Gang, Rank
from hpcjob_operator.objects import Json, dig
from hpcjob_operator.view.gangs import pod_name
from hpcjob_operator.view.needs import Fill
from hpcjob_operator.view.rules import REQUIRED
from hpcjob_selector.amounts import format_amount
from hpcjob_selector.record.ports import reserved_ports

_KEEP_AUTOSCALERS_OFF = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}
_ISTIO = "sidecar.istio.io/inject"
_KEEP_MESHES_OUT = {
    _ISTIO: "false",
    "linkerd.io/inject": "disabled",
    "consul.hashicorp.com/connect-inject": "false",
}


class Builder:
    def __init__(self, gang: Gang) -> None:
        self.gang = gang
        self._mpi = gang.spec.framework == "MPI"
        self._files = Files(gang, mpi.files(gang) if self._mpi else {})
        self._common_variables = mpi.binding_variables(gang) if self._mpi else {}

    def service(self) -> Json:
        """It selects this try's pods only, so no name resolves to one that is still terminating."""
        gang = self.gang
        selector = {objects.JOB_LABEL: gang.name, objects.GANG_LABEL: gang.token}
        spec = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": selector}
        return {"metadata": gang.metadata(gang.name), "spec": spec}

    def mounted_objects(self) -> Iterator[tuple[Resource, Json]]:
        if self._files.config_map:
            yield CONFIG_MAPS, self._files.config_map
        if self._mpi:
            yield SECRETS, mpi.secret(self.gang)

    def pod(self, rank: Rank) -> Json:
        """Shares whatever it does not change with the template."""
        return {"metadata": self._metadata(rank), "spec": self._spec(rank)}

    def _metadata(self, rank: Rank) -> Json:
        gang, group = self.gang, rank.group
        labels = dig(group.template, "metadata", "labels") or {}
        annotations = dig(group.template, "metadata", "annotations") or {}
        if gang.spec.framework:
            # A proxy would sit in the path of every message, and is not up in init containers.
            if _ISTIO not in labels | annotations:
                labels = {_ISTIO: "false", **labels}
            unsaid = {key: value for key, value in _KEEP_MESHES_OUT.items() if key not in labels}
            annotations = unsaid | annotations
        own = ",".join(str(container.get("name")) for container in group.pod_spec["containers"])
        return {
            **gang.metadata(pod_name(gang.name, group.name, rank.seat.ordinal, gang.token)),
            "labels": {
                **labels,
                objects.JOB_LABEL: gang.name,
                objects.GROUP_LABEL: group.name,
                objects.INDEX_LABEL: str(rank.seat.ordinal),
                objects.ATTEMPT_LABEL: str(gang.attempt),
                objects.GANG_LABEL: gang.token,
            },
            "annotations": {
                **_KEEP_AUTOSCALERS_OFF,
                **annotations,
                **self._files.annotations,
                objects.EXCLUSIVE_ANNOTATION: str(rank.seat.share.exclusive).lower(),
                objects.OWN_CONTAINERS_ANNOTATION: own,
            },
        }

    def _spec(self, rank: Rank) -> Json:
        gang, template = self.gang, rank.group.pod_spec
        variables = environment.variables(gang, rank) | self._common_variables
        ours = [{"name": name, "value": str(value)} for name, value in variables.items()]
        spec = {
            **template,
            "restartPolicy": template.get("restartPolicy") or "Never",
            "schedulerName": objects.SCHEDULER_NAME,
            "hostname": rank.host,
            "subdomain": gang.name,
            "volumes": [*(template.get("volumes") or ()), self._files.volume],
        }
        for kind in filter(template.get, ("containers", "initContainers")):
            spec[kind] = [_informed(container, ours) for container in template[kind]]
        if gang.spec.priority_class_name:
            spec.setdefault("priorityClassName", gang.spec.priority_class_name)
        if spec.get("hostNetwork"):
            spec.setdefault("dnsPolicy", "ClusterFirstWithHostNet")
        needs, main = gang.needs[rank.group.name], spec["containers"][0]
        if rank.filled:
            _fill(main, rank, needs.fill)
        if rank.first_on_node and gang.placement.ports:
            _declare_ports(main, gang.placement.ports)
        if gang.spec.framework:
            self._prepare_for_peers(spec, main)
        if self._mpi:
            mpi.wire(gang, rank, spec)
        if needs.gated:
            _gate_and_pin(spec, rank.seat.node)
        return spec

    def _prepare_for_peers(self, spec: Json, main: Json) -> None:
        gang, dns = self.gang, spec.get("dnsConfig") or {}
        # Launchers tell each other their bare host names.
        domain = f"{gang.name}.{gang.namespace}.svc.{gang.cluster_domain}"
        spec["dnsConfig"] = {**dns, "searches": [*(dns.get("searches") or ()), domain]}
        # The runtime's 64 MiB is too little for NCCL, for data loaders and for MPI within a node.
        mounted = {mount.get("mountPath") for mount in main["volumeMounts"]}
        if not spec.get("hostIPC") and "/dev/shm" not in mounted:
            spec["volumes"].append({"name": "hpcjob-shm", "emptyDir": {"medium": "Memory"}})
            main["volumeMounts"].append({"name": "hpcjob-shm", "mountPath": "/dev/shm"})


def _informed(container: Json, ours: list[Json]) -> Json:
    """Ours come first, so that the user's can refer to them. They never replace one."""
    theirs = container.get("env") or ()
    named = {variable.get("name") for variable in theirs}
    mount = {"name": VOLUME, "mountPath": FOLDER, "readOnly": True}
    return {
        **container,
        "env": [*(variable for variable in ours if variable["name"] not in named), *theirs],
        "volumeMounts": [*(container.get("volumeMounts") or ()), mount],
    }


def _fill(container: Json, rank: Rank, fill: Fill) -> None:
    amounts = {name: format_amount(name, amount) for name, amount in rank.filled.items()}
    resources = container["resources"] = dict(container.get("resources") or {})
    for kind in ("requests", "limits") if fill is Fill.REQUESTS_AND_LIMITS else ("requests",):
        resources[kind] = {**(resources.get(kind) or {}), **amounts}


def _declare_ports(container: Json, numbers: list[int]) -> None:
    """As host ports, they are kept free by kube-scheduler too, and for as long as the pod lasts."""
    declared = (
        {"containerPort": port.number, "hostPort": port.number, "protocol": port.protocol}
        for port in reserved_ports(sorted(numbers))
    )
    container["ports"] = [*(container.get("ports") or ()), *declared]


def _gate_and_pin(spec: Json, node: str) -> None:
    affinity = spec.get("affinity") or {}
    pin = {"key": "metadata.name", "operator": "In", "values": [node]}
    terms = dig(affinity, "nodeAffinity", REQUIRED, "nodeSelectorTerms") or [{}]
    pinned = [{**term, "matchFields": [*(term.get("matchFields") or ()), pin]} for term in terms]
    nodes = {**(affinity.get("nodeAffinity") or {}), REQUIRED: {"nodeSelectorTerms": pinned}}
    spec["affinity"] = {**affinity, "nodeAffinity": nodes}
    spec["schedulerName"] = "default-scheduler"
    spec["schedulingGates"] = [{"name": objects.GATE}]

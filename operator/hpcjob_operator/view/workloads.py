"""Feeds nodes and pods into the ledger, and keeps our own pods by job."""

from collections.abc import Callable
from sys import intern

from hpcjob_operator.objects import Json
from hpcjob_operator.sharing import one_copy
from hpcjob_operator.view.gangs import GangPod, booking_key, gang_pod, has_ended
from hpcjob_operator.view.nodes import node_facts
from hpcjob_operator.view.requests import host_ports_of, requests_of
from hpcjob_operator.view.rules import required_affinity, rules_of
from hpcjob_selector import Ledger, Pod, Rule
from hpcjob_selector.ledger import Membership


class Workloads:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.pods_of: dict[str, dict[str, GangPod]] = {}
        """By job key, then by name. A pod that is gone stays until its job has taken note."""
        self.on_gang_pod: Callable[[GangPod], None] = lambda pod: None
        self.on_node_removed: Callable[[str], None] = lambda name: None
        self._ours: dict[str, GangPod] = {}
        self._expected: dict[str, tuple[Pod, tuple[Rule, ...]]] = {}
        """Unbound pods that can go on one node only, as a DaemonSet's do. Room is left for them."""

    def put_node(self, obj: Json) -> None:
        changes = self.ledger.node_changes
        self.ledger.set_node(node := node_facts(obj))
        if changes != self.ledger.node_changes:
            for uid, (pod, _) in self._expected.items():
                if pod.node == node.name:
                    self._expect(uid)

    def drop_node(self, name: str) -> None:
        self.ledger.remove_node(name)
        self.on_node_removed(name)

    def put_pod(self, obj: Json) -> None:
        uid, spec = obj["metadata"]["uid"], obj["spec"]
        self._expected.pop(uid, None)
        ours = gang_pod(obj)
        if has_ended(obj):
            self.ledger.remove_pod(uid)
        elif node := spec.get("nodeName"):
            self.ledger.set_pod(uid, _facts(obj, node, ours))
        elif not ours and (node := _pinned_to(obj)):
            self._expected[uid] = _facts(obj, node, None), rules_of(spec).rules
            self._expect(uid)
        else:
            self.ledger.remove_pod(uid)
        earlier = self._ours.get(uid)
        if earlier and (not ours or ours.job != earlier.job):
            self._note(earlier.vanished())
        if ours:
            self._note(ours.following(earlier))

    def drop_pod(self, uid: str) -> None:
        self._expected.pop(uid, None)
        self.ledger.remove_pod(uid)
        if earlier := self._ours.get(uid):
            self._note(earlier.vanished())

    def forget_gone(self, job: str, except_gang: str | None) -> None:
        pods = self.pods_of.get(job, {})
        for pod in [pod for pod in pods.values() if pod.gone and pod.gang != except_gang]:
            del pods[pod.name]
        if not pods:
            self.pods_of.pop(job, None)

    def _note(self, pod: GangPod) -> None:
        if self._ours.get(pod.uid) == pod:
            return
        if pod.gone:
            del self._ours[pod.uid]
        else:
            self._ours[pod.uid] = pod
        pods = self.pods_of.setdefault(pod.job, {})
        # We never make a name twice, so a second pod of one name is somebody's copy.
        if pods.setdefault(pod.name, pod).uid == pod.uid:
            pods[pod.name] = pod
        self.on_gang_pod(pod)

    def _expect(self, uid: str) -> None:
        """A pod that could not go there even on an empty node must not block it for ever."""
        pod, rules = self._expected[uid]
        node = self.ledger.inventory.get(pod.node)
        if (
            node
            and not pod.requests.beyond(node.allocatable)
            and all(r.accepts(node) for r in rules)
        ):
            self.ledger.set_pod(uid, pod)
        else:
            self.ledger.remove_pod(uid)


def _facts(obj: Json, node: str, ours: GangPod | None) -> Pod:
    member = None
    if ours:
        gang = intern(booking_key(ours.job, ours.gang))
        member = Membership(gang, ours.group, ours.ordinal, ours.exclusive)
    return Pod(intern(node), one_copy(requests_of(obj)), host_ports_of(obj["spec"]), member)


def _pinned_to(pod: Json) -> str | None:
    if pod["spec"].get("schedulingGates") or "deletionTimestamp" in pod["metadata"]:
        return None
    affinity = required_affinity(pod["spec"])
    return affinity.pinned_to() if affinity else None

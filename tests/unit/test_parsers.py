"""Our parsers, on examples and on mangled input: they raise only their own errors."""

import json
import os
from random import Random

import pytest
import yaml
from pydantic import TypeAdapter, ValidationError

from hpcjob_cli.importers import slurm
from hpcjob_cli.importers.fabric import TopologyError
from hpcjob_cli.render.text import harmless, span_of_time
from hpcjob_operator.api.base import Duration
from hpcjob_operator.api.durations import duration, seconds
from hpcjob_operator.view.quantity import QuantityError, parse_quantity
from hpcjob_selector import Allocation, RecordError, read_record
from hpcjob_selector.record.hostlist import HostlistError, expand
from hpcjob_selector.simulate.swf import TraceError, read_trace
from tests.unit.test_record import mixed_placement

ROUNDS = int(os.environ.get("HPCJOB_FUZZ_ROUNDS", "3000"))
DURATION = TypeAdapter(Duration)
CONF = """\
switchname=s0 NODES=r[1-2]N[1-2]   # a comment
SwitchName=s1 Nodes=a,\\
  b LinkSpeed=9
SwitchName=top Switches=s[0-1]
SwitchName=twin Switches=s1,s0
"""
YAML = """\
- topology: main
  tree:
    switches:
    - {switch: top, children: "s[0-1]"}
    - {switch: s0, nodes: "n[1-2]"}
    - {switch: s1, nodes: [n3]}
- topology: blocks
  block:
    block_sizes: [2, 4]
    blocks: [{block: b1, nodes: n1}, {block: b2, nodes: n2}, {block: b3, nodes: n3}]
"""
TRACE = """; header
1 0 -1 100 4 -1 -1 -1 60 -1 1 1 1 1 1 1 -1 -1

2 5 -1 0 4 -1 -1 4 60 -1 1 1 1 1 1 1 -1 -1
"""


def paths(fabric):
    return {
        node: [value for _, value in sorted(labels.items())]
        for node, labels in fabric.labels().items()
    }


def test_a_conf_in_any_case_with_continuations_and_twin_switches():
    fabric = slurm.read_conf(CONF)
    assert paths(fabric) == {
        **{node: ["s0", "top"] for node in ("r1n1", "r1n2", "r2n1", "r2n2")},
        **{node: ["s1", "top"] for node in "ab"},
    }
    assert fabric.notes == ["twin: over the same nodes as top, and merged with it"]


def test_a_node_on_several_leaves_keeps_the_first_and_is_reported():
    fabric = slurm.read_conf("SwitchName=a Nodes=n[1-3]\nSwitchName=b Nodes=n[2-4]")
    assert paths(fabric) == {"n1": ["a"], "n2": ["a"], "n3": ["a"], "n4": ["b"]}
    assert fabric.notes == ["n[2-3]: on several leaves, of which each keeps the first"]


def test_a_name_that_is_no_label_value_is_made_one_and_stays_distinct():
    found = paths(slurm.read_conf("SwitchName=a/b Nodes=n1\nSwitchName=a:b Nodes=n2"))
    assert found["n1"] != found["n2"]
    assert found["n1"][0].startswith("a-b-")


def test_a_topology_yaml_gives_its_first_topology_or_the_one_named():
    assert paths(slurm.read_yaml(YAML, None)) == {
        "n1": ["s0", "top"],
        "n2": ["s0", "top"],
        "n3": ["s1", "top"],
    }
    assert paths(slurm.read_yaml(YAML, "blocks")) == {
        "n1": ["b1", "block-4-0"],
        "n2": ["b2", "block-4-0"],
        "n3": ["b3", "block-4-1"],
    }


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            "SwitchName=a Switches=b\nSwitchName=b Switches=a",
            "line 1: the switches form a cycle: a > b > a",
        ),
        ("\nSwitchName=a Switches=ghost", "line 2: a lists ghost, which is not defined"),
        ("SwitchName=a Nodes=n[1-99999999]", "line 1: a: .* beyond 65536 hosts"),
        ("SwitchName=a Nodes=n1\nSwitchName=a Nodes=n2", "line 2: a is defined already, on line 1"),
        ("SwitchName=a Node=n1", "line 1: unknown key node"),
        ("SwitchName=a Nodes=n1 Switches=b", "both nodes and switches"),
        ("BlockName=a Nodes=n1\nBlockSizes=2,6", "line 2: block size 6"),
        ("Include other.conf", "expected Key=value"),
    ],
)
def test_a_bad_conf_is_refused_by_name_and_line(text, words):
    with pytest.raises(TopologyError, match=words):
        slurm.read_conf(text).labels()


def test_a_trace_falls_back_on_allocated_processors_and_counts_what_it_drops():
    trace = read_trace(TRACE.splitlines(), 10, cpus_per_node=3)
    assert (trace.jobs, trace.dropped) == ([(0, 60, 60, 2)], {"no run time": 1})
    with pytest.raises(TraceError, match="line 2: field 4 is 'x'"):
        read_trace(TRACE.replace("100", "x").splitlines(), 10, 1)


def test_durations_go_both_ways():
    assert (seconds("1d2h3m4s"), duration(93_784), duration(0)) == (93_784, "1d2h3m4s", "0s")


def test_a_span_of_time_is_shown_to_two_units():
    shown = [span_of_time(total) for total in (-1, 59.4, 61, 3659, 12_001, 93_784)]
    assert shown == ["0s", "59s", "1m1s", "1h", "3h20m", "1d2h"]


def test_control_characters_are_shown_and_not_obeyed():
    assert harmless("a\x1b]0;title\x07\x1b[31mb\n") == "a\\x1b]0;title\\x07\\x1b[31mb\n"
    assert harmless("\x1b[31mb\x1b[2J", keep_colours=True) == "\x1b[31mb\\x1b[2J"


def mangled(rng, text):
    pieces = [
        "[",
        "]",
        "-",
        ",",
        "(x",
        ")",
        "x",
        "=",
        '"',
        ":",
        "\\\n",
        "\n",
        " ",
        "0",
        "9" * 30,
        "9" * 5000,
        "e",
        "nan",
        "٣",
        "\x00",
        "&a ",
        "*a",
        "{",
        "null",
        "/",
    ]
    for _ in range(rng.randint(1, 4)):
        at, other = rng.randrange(len(text) + 1), rng.randrange(len(text) + 1)
        insert = rng.choice([rng.choice(pieces), text[other : other + 12], ""])
        text = text[:at] + insert + text[at + rng.choice([0, 0, 1, 3]) :]
    return text


def read_mangled_record(text):
    try:
        stored = json.loads(text)
    except ValueError:
        return
    if isinstance(stored, dict):
        read_record(stored)


PARSERS = {
    "hostlist": ("r[1-2]n[01-04,7],gpu5", expand, HostlistError),
    "quantity": ("12.5Gi", lambda text: parse_quantity("cpu", text), QuantityError),
    "duration": ("1d12h", lambda text: seconds(DURATION.validate_python(text)), ValidationError),
    "conf": (CONF, lambda text: slurm.read_conf(text).labels(), TopologyError),
    "yaml": (
        YAML,
        lambda text: [slurm.read_yaml(text, name).labels() for name in (None, "blocks")],
        (TopologyError, yaml.YAMLError),
    ),
    "trace": (TRACE, lambda text: read_trace(text.splitlines(), 10, 1), TraceError),
    "record": (
        json.dumps(Allocation.of(mixed_placement()).to_dict()),
        read_mangled_record,
        RecordError,
    ),
}


@pytest.mark.parametrize("name", PARSERS)
def test_mangled_input_raises_only_the_parsers_own_error(name):
    sample, parse, own = PARSERS[name]
    rng, refused = Random(name), 0
    for _ in range(ROUNDS):
        try:
            parse(mangled(rng, sample))
        except own:
            refused += 1
    assert 0 < refused < ROUNDS

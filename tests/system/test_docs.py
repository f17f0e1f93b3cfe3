"""What is generated is up to date, and the manual agrees with the code."""

import re
import shlex

import typer.main

from hpcjob_cli.main import app
from hpcjob_operator.api.crds import definitions
from hpcjob_operator.api.phases import Cause
from hpcjob_operator.view.nodes import SCHEMES
from tests import manual
from tests.builders import flat
from tests.launching import environment, pods_of
from tests.manifests import hpcjob
from tests.shared_data import ROOT
from tools.generate import generated


def page(name):
    return (ROOT / "docs" / name).read_text()


def test_the_generated_files_are_up_to_date():
    stale = [path for path, text in generated().items() if path.read_text() != text]
    assert stale == [], "run make generate"


def undescribed(schema, path):
    for name, field in schema.get("items", schema).get("properties", {}).items():
        if "description" not in field and (path, name) != ("", "metadata"):
            yield f"{path}.{name}"
        yield from undescribed(field, f"{path}.{name}")


def test_every_field_has_a_description():
    for crd in definitions():
        assert list(undescribed(crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"], "")) == []


def test_every_reason_variable_and_label_scheme_is_in_the_manual():
    assert [
        cause for cause in Cause if cause and f"`{cause}`" not in page("troubleshooting.md")
    ] == []
    variables = environment(pods_of(hpcjob("job"), flat(1))[0])
    assert [name for name in variables if f"`{name}`" not in page("jobs.md")] == []
    assert [
        name
        for name, keys in SCHEMES.items()
        if keys[0].partition("/")[0] not in page("topology.md")
    ] == []


def test_every_command_in_the_manual_parses():
    lines = (
        line.removeprefix("$ ")
        for block in (*manual.blocks("sh"), *manual.blocks("console"))
        for line in block.splitlines()
    )
    commands = [
        shlex.split(line, comments=True)[1:] for line in lines if line.startswith("hpcjob ")
    ]
    assert len(commands) >= 10
    for words in commands:
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context("hpcjob", words)


def test_the_python_in_the_manual_runs():
    [code] = manual.blocks("python")
    assert "assert" in code
    exec(code, {})


def test_every_link_between_pages_leads_somewhere():
    for source in manual.PAGES:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", source.read_text()):
            assert (source.parent / target).exists(), (source.name, target)

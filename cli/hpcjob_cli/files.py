"""Reads the files that users hand us."""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from hpcjob_cli.errors import UserError

MEBIBYTE = 1 << 20
LARGEST_YAML = 32 * MEBIBYTE
LARGEST_JSON = 1024 * MEBIBYTE
MOST_VALUES = 2_000_000
"""With aliases a small file can stand for any number."""
DEEPEST = 100


def label(path: Path) -> str:
    return "standard input" if str(path) == "-" else str(path)


def read_bytes(path: Path, largest: int) -> bytes:
    data = bytearray()
    try:
        with sys.stdin.buffer if str(path) == "-" else path.open("rb") as source:
            size = os.fstat(source.fileno()).st_size
            while max(size, len(data)) <= largest and (more := source.read(MEBIBYTE)):
                data += more
    except OSError as error:
        raise UserError(f"{label(path)}: {error.strerror}") from None
    if max(size, len(data)) > largest:
        raise UserError(f"{label(path)}: it is larger than the limit of {largest // MEBIBYTE} MiB")
    return bytes(data)


def read_text(path: Path, largest: int) -> str:
    data = read_bytes(path, largest)
    return data.decode(json.detect_encoding(data), errors="replace")


class _Loader(yaml.CSafeLoader):
    """As Kubernetes reads YAML: times stay text, and a repeated key is a mistake."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen and key.value != "<<":
                    raise yaml.MarkedYAMLError(
                        problem=f"{key.value} is given twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def check_yaml_size(text: str) -> None:
    """Counts values as if aliases were written out, before anything is built."""
    if len(text) > LARGEST_YAML:
        raise yaml.YAMLError(f"YAML may have at most {LARGEST_YAML // MEBIBYTE} MiB: use JSON")
    count = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, count))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = count - before
        elif isinstance(event, yaml.AliasEvent):
            recursive = any(anchor == event.anchor for anchor, _ in opened)
            count += MOST_VALUES if recursive else sizes.get(event.anchor, 0)
        count += 1
        if count > MOST_VALUES or len(opened) > DEEPEST:
            raise yaml.YAMLError(f"it has over {MOST_VALUES:,} values, or over {DEEPEST} levels")


def yaml_problem(error: yaml.YAMLError) -> str:
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        hint = ", such as a tab" if "cannot start any token" in str(error.problem) else ""
        return f"line {error.problem_mark.line + 1}: {error.problem}{hint}"
    return " ".join(str(error).split())


class Document(NamedTuple):
    source: str
    body: dict[str, Any]

    @property
    def kind(self) -> str:
        return str(self.body["kind"])

    @property
    def name(self) -> str:
        return str(self.body["metadata"]["name"])

    def error(self, problem: object) -> UserError:
        return UserError(f"{self.source}: {self.kind} {self.name}: {problem}")


def read_objects(path: Path) -> list[Document]:
    """Kubernetes objects from YAML or JSON, with lists unpacked."""
    text, source = read_text(path, LARGEST_JSON), label(path)
    try:
        named_yaml = path.suffix.lower() in (".yaml", ".yml")
        if text.lstrip().startswith(('{"', "{\n", "{\r", "[")) and not named_yaml:
            documents = [json.loads(text)]
        else:
            check_yaml_size(text)
            documents = list(yaml.load_all(text, _Loader))
    except json.JSONDecodeError as error:
        raise UserError(f"{source}: line {error.lineno}: {error.msg}") from None
    except yaml.YAMLError as error:
        raise UserError(f"{source}: {yaml_problem(error)}") from None
    except (RecursionError, ValueError) as error:
        raise UserError(f"{source}: {error}") from None
    return [Document(source, body) for body in _unpacked(documents, source, None)]


def _unpacked(documents: list[Any], source: str, implied: str | None) -> Iterator[dict[str, Any]]:
    for number, body in enumerate(documents, 1):
        if isinstance(body, list):
            yield from _unpacked(body, source, implied)
        elif isinstance(body, dict) and isinstance(body.get("items"), list):
            yield from _unpacked(
                body["items"], source, str(body.get("kind", "")).removesuffix("List")
            )
        elif body is not None:
            if not isinstance(body, dict) or not (kind := body.get("kind", implied)):
                raise UserError(f"{source}: object {number} has no kind")
            if not isinstance(body.get("metadata"), dict) or not body["metadata"].get("name"):
                raise UserError(f"{source}: {kind} (object {number}) has no metadata.name")
            yield {**body, "kind": kind}

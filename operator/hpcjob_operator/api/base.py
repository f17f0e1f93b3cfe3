"""The parts that all our kinds are made of.

Every check exists for two evaluators, side by side: in CEL for the API server, and in Python for
files that never meet one. A test holds them to the same answers.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import (
    Field,
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
    StrictInt,
    ValidationError,
    model_validator,
)
from pydantic_core import CoreSchema, core_schema

from hpcjob_operator.api.durations import seconds
from hpcjob_operator.objects import Json
from hpcjob_selector import Span
from hpcjob_selector.record.allocation import Model
from hpcjob_selector.request import MAX_PODS

VALIDATIONS = "x-kubernetes-validations"
OPAQUE = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


class Check(NamedTuple):
    message: str
    cel: str
    holds: Callable[[Any], object]


class Checked(Model):
    checks: ClassVar[tuple[Check, ...]] = ()

    @model_validator(mode="after")
    def _run_checks(self) -> Self:
        for check in self.checks:
            if not check.holds(self):
                raise ValueError(check.message)
        return self

    @classmethod
    def __get_pydantic_json_schema__(
        cls, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> Json:
        described = handler(schema)
        if cls.checks:
            rules = [{"rule": check.cel, "message": check.message} for check in cls.checks]
            handler.resolve_ref_schema(described)[VALIDATIONS] = rules
        return described


@dataclass(frozen=True)
class Form:
    """A pattern for a field, with a message that people can act on."""

    pattern: str
    message: str
    longest: int

    def __get_pydantic_core_schema__(self, kind: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_after_validator_function(self._check, handler(kind))

    def __get_pydantic_json_schema__(
        self, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> Json:
        described = handler(schema)
        text = "self" if described.get("type") == "string" else "string(self)"
        rule = {"rule": f"{text}.matches(r'^({self.pattern})$')", "message": self.message}
        return {**described, "maxLength": self.longest, VALIDATIONS: [rule]}

    def _check(self, value: object) -> object:
        if len(str(value)) > self.longest:
            raise ValueError(f"may have at most {self.longest} characters")
        if not re.fullmatch(self.pattern, str(value)):
            raise ValueError(self.message)
        return value


_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_NUMBER = "[1-9][0-9]{0,8}"
_BRACKET = r"\[ *[0-9]+(-[0-9]+)?( *, *[0-9]+(-[0-9]+)?)* *\]"

Count = Annotated[StrictInt, Field(ge=1, le=MAX_PODS)]
Small = Annotated[StrictInt, Field(ge=1, le=4096)]
Size = Annotated[
    StrictInt | str,
    Form(f"{_NUMBER}(-{_NUMBER})?", 'must be a positive number, or a range such as "4-8"', 19),
]
Duration = Annotated[
    str, Form("([0-9]{1,6}[dhms]){1,4}", "must be a duration such as 90s, 1h30m or 7d", 28)
]
GroupName = Annotated[
    str, Form(_LABEL, "must be lower-case letters, digits and '-', with no '-' at either end", 55)
]
ObjectName = Annotated[
    str, Form(rf"{_LABEL}(\.{_LABEL})*", "must be the lower-case name of an object", 253)
]
LabelKey = Annotated[
    str,
    Form(
        r"([a-z0-9][-a-z0-9.]*/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?",
        "must be a label key, such as topology.kubernetes.io/zone",
        317,
    ),
]
Hostlist = Annotated[
    str,
    Form(
        rf"([-A-Za-z0-9_., \t\r\n]|{_BRACKET})*",
        "must be a hostlist, such as n[01-08,12],gpu5",
        65_536,
    ),
]


def not_zero(field: str, attribute: str) -> Check:
    return Check(
        f"{field} must be longer than zero",
        f"!has(self.{field}) || self.{field}.matches('[1-9]')",
        lambda model: seconds(getattr(model, attribute) or "1s"),
    )


def span(size: int | str) -> Span:
    least, _, most = str(size).partition("-")
    return Span(int(least), int(most or least))


def cel_least(size: str) -> str:
    return f"int(string({size}).split('-', 2)[0])"


def cel_most(size: str) -> str:
    return f"int(string({size}).find('[0-9]+$'))"


class Expression(Checked):
    """A test of one label."""

    key: LabelKey
    """The label's key."""
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    """How the label's value relates to the values."""
    values: Annotated[list[str], Field(max_length=5000)] | None = None
    """For In and NotIn only."""

    checks = (
        Check(
            "In and NotIn need values; Exists and DoesNotExist take none",
            "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
            lambda test: (test.operator in ("In", "NotIn")) == bool(test.values),
        ),
    )


class Selector(Model):
    """A label selector. An empty one matches everything."""

    match_labels: dict[str, str] | None = None
    """Labels that must have these values."""
    match_expressions: Annotated[list[Expression], Field(max_length=32)] | None = None
    """Further tests, all of which must pass."""


def complaints(error: ValidationError) -> str:
    """One line, in the words of the YAML."""
    found: dict[str, str] = {}
    for problem in error.errors():
        # The last steps of a path through a union name types, not fields.
        steps = (step for step in problem["loc"] if step not in ("int", "str", "float"))
        path = "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in steps).lstrip(".")
        words = {"extra_forbidden": "unknown field", "missing": "is required"}
        found.setdefault(
            path, words.get(problem["type"], problem["msg"].removeprefix("Value error, "))
        )
    return "; ".join(f"{path}: {message}" if path else message for path, message in found.items())

"""The roles file: which columns are X, T, S and Y."""

import io
import os
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from pipcfr_cli.core.errors import InputError
from pipcfr_cli.core.names import Header, natural, nearest
from pipcfr_cli.core.text import as_text

MAX_BYTES = 1 << 20
EXCLUSIVE = {"X", "T", "S", "Y", "id"}  # a column has at most one of these roles
AFTER_ASSIGNMENT = {
    "T",
    "S",
    "Y",
    "uptake",
    "event",
}  # and these go with no other role, though the last two may be in S
SINGLE = ("T", "Y", "id", "weight", "cluster", "count", "uptake", "event")  # the roles that name one column
QUESTION_KEYS = ("dose", "uptake", "event")


def _text(value: object) -> object:
    """Python callers may name a column or an arm by a number or a boolean."""
    return str(value) if isinstance(value, int | float) else value


def _listed(value: object) -> object:
    return [] if value is None else [value] if isinstance(value, str) else value


Name = Annotated[str, BeforeValidator(_text, json_schema_input_type=str | float | bool), Field(min_length=1)]
Names = Annotated[list[Name], BeforeValidator(_listed, json_schema_input_type=list[Name] | str | None)]
KnownPropensity = Annotated[float | str, Field(union_mode="left_to_right")]


class Roles(BaseModel):
    """Which columns of a table play which part in a study."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    X: Names = Field(description="Columns known before treatment: names or patterns. May be empty.")
    T: Name = Field(description="The treatment: a column with a few arms, or with dose an amount.")
    S: Names = Field(default=[], description="Columns seen after treatment, used in training only.")
    Y: Name = Field(description="The outcome: numbers, or yes and no.")
    id: Name | None = Field(default=None, description="A column that is copied to the predictions.")
    control: Name | None = Field(default=None, description="The arm that the others are compared with.")
    categorical: Names = Field(default=[], description="Columns of X or S whose numbers are labels.")
    propensity: KnownPropensity | dict[Name, KnownPropensity] | None = Field(
        default=None, description="The known chance of treatment: a number or a column, or one for each arm by name."
    )
    weight: Name | None = Field(default=None, description="A column of row weights.")
    cluster: Name | None = Field(default=None, description="A column that groups rows that are not independent.")
    count: Name | None = Field(default=None, description="A column that says for how many identical rows each stands.")
    dose: bool = Field(default=False, description="Whether T is an amount, and not a few arms.")
    uptake: Name | None = Field(default=None, description="Where T is an offer: a yes-or-no column of who took it up.")
    event: Name | None = Field(
        default=None, description="Where Y is a time: a column that is 1 if it ended in the event."
    )
    horizon: float | None = Field(default=None, gt=0, description="With event: the time up to which effects count.")

    @property
    def question(self) -> str | None:
        """The key that asks for something other than the effect of arms on a mean."""
        return next((key for key in QUESTION_KEYS if getattr(self, key)), None)

    @property
    def propensities(self) -> list[float | str]:
        if isinstance(self.propensity, dict):
            return list(self.propensity.values())
        return [] if self.propensity is None else [self.propensity]

    @property
    def propensity_columns(self) -> list[str]:
        return [propensity for propensity in self.propensities if isinstance(propensity, str)]

    @property
    def ids(self) -> list[str]:
        return [self.id] if self.id else []

    @property
    def by_role(self) -> dict[str, list[str]]:
        named = {role: [name] for role in SINGLE if (name := getattr(self, role))}
        return {"X": self.X, "S": self.S, **named, "propensity": self.propensity_columns}

    @property
    def columns(self) -> list[str]:
        """Every name or pattern that has a role."""
        return list(dict.fromkeys(name for names in self.by_role.values() for name in names))

    def resolve(self, header: Header) -> tuple[Roles, list[str]]:
        """These roles with patterns spelt out and X and S in a fixed order, and what is wrong with them."""
        problems = self.clashes()

        def find(role: str, patterns: list[str]) -> list[str]:
            found = set()
            for pattern in patterns:
                try:
                    if role in ("X", "S", "categorical"):
                        found.update(header.match(pattern))
                    else:
                        found.add(header.names[header.index(pattern)])
                except InputError as error:
                    problems.append(f"{role} in the roles: {error}")
            return sorted(found, key=natural)

        found = {role: find(role, patterns) for role, patterns in self.by_role.items()}
        roles_of: dict[str, list[str]] = defaultdict(list)
        for role, names in found.items():
            for name in names:
                roles_of[name] += [role] * (role != "S" or name not in found.get("uptake", []) + found.get("event", []))
        for name, roles in roles_of.items():
            if len(roles) > 1 and (len(EXCLUSIVE.intersection(roles)) > 1 or AFTER_ASSIGNMENT.intersection(roles)):
                problems.append(
                    f"Column {name!r} is in both {roles[0]} and {roles[1]}. Give it one role, and narrow any pattern "
                    "that takes it in. X must hold only what was known before treatment."
                )
        single = {role: found[role][0] for role in SINGLE if found.get(role)}
        lists = {"X": found["X"], "S": found["S"], "categorical": find("categorical", self.categorical)}
        return self.model_copy(update={**single, **lists}), problems

    def clashes(self) -> list[str]:
        asked = [key for key in QUESTION_KEYS if getattr(self, key)] + ["propensity"] * bool(
            self.dose and self.propensity
        )
        problems = [
            f"The roles have both `{asked[0]}` and `{other}`, which cannot be combined. Keep one."
            for other in asked[1:]
        ]
        if self.event and not self.horizon:
            problems.append("`event` needs `horizon` in the roles: the time, in Y's unit, up to which effects count.")
        if self.horizon and not self.event:
            problems.append("`horizon` needs `event` in the roles: the column that is 1 where Y ended in the event.")
        return problems

    def limited_to(self, header: Header) -> Roles:
        """These resolved roles without the optional columns that a table lacks."""
        lacking = {role for role, names in self.by_role.items() if not all(name in header for name in names)}
        dropped = dict.fromkeys(lacking & {"id", "weight", "cluster", "propensity", "count"})
        return self.model_copy(update={**dropped, "S": [name for name in self.S if name in header]})


RolesLike = Roles | Mapping[str, Any] | str | os.PathLike[str]


def load_roles(source: RolesLike) -> Roles:
    """Roles from a YAML file or a dictionary."""
    if isinstance(source, Roles):
        return source
    where, given = ("The roles", source) if isinstance(source, Mapping) else (str(source), _read(Path(source)))
    if not isinstance(given, Mapping):
        raise InputError(f"{where} is not a roles file, which has lines such as 'T: campaign'. Run `pipcfr init`.")
    keys = {key.lower(): key for key in Roles.model_fields}
    fields = {keys.get(str(key).strip().lower(), str(key)): value for key, value in given.items()}
    if len(fields) < len(given):
        raise InputError(f"{where}: a key is given twice, in different letter case. Keep one.")
    try:
        return Roles.model_validate(fields)
    except ValidationError as error:
        problems = dict.fromkeys(_explain(str(problem["loc"][0]), problem["type"]) for problem in error.errors())
        raise InputError("\n".join(f"{where}: {problem}" for problem in problems)) from error


def _explain(key: str, kind: str) -> str:
    if key not in Roles.model_fields:
        return f"unknown key {key!r}. {nearest(key, list(Roles.model_fields))}"
    shapes = {"propensity": "a number, a column or `arm: chance` pairs", "control": "one label"}
    shape = (shapes | {"dose": "true or false", "horizon": "a number above 0"}).get(key, "one name")
    shape = "a list such as [age, region]" if key in ("X", "S", "categorical") else shape
    fault = f"{key} is missing. Add it, as" if kind == "missing" else f"{key} must be"
    return f"{fault} {shape}. {Roles.model_fields[key].description}"


class _TextLoader(yaml.BaseLoader):
    """Keeps `no`, `on` and `007` as text, and refuses a key that is given twice."""

    def construct_scalar(self, node: Any) -> Any:
        return None if not node.style and node.value in ("", "~", "null") else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = []
        for key, _ in node.value:
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
            seen.append(key.value)
        return super().construct_mapping(node, deep)


def _read(path: Path) -> object:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the roles file {path}: {error.strerror}. `pipcfr init` writes one.") from error
    if len(raw) > MAX_BYTES:
        return None
    try:
        return yaml.load(as_text(io.BytesIO(raw)).read().replace("\t", "  ").replace("\xa0", " "), _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(
            f"{path}{line}: {error.problem}. Write each key once, as `key: value`, "
            'and put names that hold signs such as * ? [ : # in "quotes".'
        ) from error
    except yaml.YAMLError, RecursionError, UnicodeError:
        return None

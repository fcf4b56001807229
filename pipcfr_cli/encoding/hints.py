"""Signs that a table asks another question than its roles say."""

import re

from pipcfr_cli.core import Header, fold
from pipcfr_cli.core.roles import Roles

TIMES = r"\w{0,2}time|days?|weeks?|months?|years?|duration|tenure|surv\w*|follow ?up"
EVENTS = r"events?|censor\w*|cens|status|died|dead|deaths?|churn\w*|relapse\w*"
UPTAKES = r"uptake|take ?up|took|enroll?ed|compli\w+|attended|participated|received"
OFFERS = r"offer\w*|assign\w*|invit\w+|randomi\w+|instrument"
COUNTS = r"counts?|n|freq\w*|people|rows|users"
FEW_ROWS_COUNTED = 500  # a table of counts is short


def hints(roles: Roles, header: Header, rows: int) -> list[str]:
    """By the names of the columns that have no role, or are in S."""
    spare = [name for name in header.names if name not in roles.columns or name in roles.S]

    def words(name: str) -> str:
        return re.sub(r"[\W_]+", " ", fold(name))

    def named(pattern: str) -> list[str]:
        return [name for name in spare if re.search(rf"\b({pattern})\b", words(name))][:1]

    timed = not roles.question and re.search(rf"\b({TIMES})\b", words(roles.Y))
    counts = [name for name in spare if name not in roles.S and re.fullmatch(COUNTS, words(name))][:1]
    return [
        *(
            f"{name!r} must be 1 where the event came and 0 where it did not. Its name suggests the reverse."
            for name in filter(None, [roles.event])
            if re.search(r"\bcensor", words(name))
        ),
        *(
            f"T must be the offer and `uptake` who took it. The names {roles.T!r} and {name!r} suggest the reverse."
            for name in filter(None, [roles.uptake])
            if re.fullmatch(OFFERS, words(name))
        ),
        *(
            f"If {roles.Y!r} is a time that {name!r} says was sometimes cut short, the plain effect is wrong: "
            f"add `event: {name}` and a `horizon` to the roles."
            for name in (named(EVENTS) if timed else ())
        ),
        *(
            f"If {roles.T!r} is an offer and {name!r} says who took it, this is the effect of the offer. "
            f"For that of taking it, add `uptake: {name}` to the roles."
            for name in (named(UPTAKES) if not roles.question else ())
            if name not in roles.S
        ),
        *(
            f"If each row stands for {name!r} rows, add `count: {name}` to the roles."
            for name in (counts if rows < FEW_ROWS_COUNTED and not roles.count else ())
        ),
    ]

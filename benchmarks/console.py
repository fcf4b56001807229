"""The options and the tables that the scripts share."""

import argparse
import sys
import warnings
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from studies.public import MissingTable


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parser_for(
    description: str, names: Collection[str], default: Iterable[str] | None = None
) -> argparse.ArgumentParser:
    """With the names of the studies to run."""

    def study(name: str) -> str:
        if name not in names:
            raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(names)}")
        return name

    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "names", nargs="*", metavar="STUDY", type=study, default=list(default or names), help=", ".join(names)
    )
    return parser


def add_seeds(parser: argparse.ArgumentParser, seeds: int | None = None, first: int | None = None) -> None:
    parser.add_argument("--seeds", "--runs", type=count, default=seeds, help="the number of draws of each study")
    parser.add_argument("--first", type=int, default=first, metavar="SEED", help="the first draw's seed")


def add_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data", type=Path, default=Path("data"), metavar="FOLDER", help="holds the public tables (default: data)"
    )


def row(*cells: object) -> None:
    print("|", " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def header(*titles: str) -> None:
    row(*titles)
    print("|---" * len(titles) + "|")


def run_each[Result](names: Iterable[str], run: Callable[[str], Result]) -> dict[str, Result]:
    """The results by study. One whose public table is missing is left out, with a word on where to get it."""
    results = {}
    for name in names:
        try:
            with warnings.catch_warnings(action="ignore"):
                results[name] = run(name)
        except MissingTable as error:
            print(f"Skipped {name}. {error}", file=sys.stderr)
    return results


def run_on_public_tables(
    description: str, names: Collection[str], titles: Iterable[str], run: Callable[[str, Path], None]
) -> None:
    """The whole of a script that prints rows for each table. It fails if one is missing."""
    parser = parser_for(description, names)
    add_data(parser)
    options = parser.parse_args()
    header(*titles)
    done = run_each(options.names, lambda name: run(name, options.data))
    raise SystemExit(set(done) != set(options.names))

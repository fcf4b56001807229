"""The researcher's commands: `simulate`, `benchmark` and `compare`."""

import os
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Context, Option

from pipcfr_cli.cli import options
from pipcfr_cli.cli.console import print_json, print_table, say, showing_progress, warn
from pipcfr_cli.research.plans import EXPERIMENTS, MEASURES, Name

USUAL_METHODS = ["pipcfr", "pipcfr-paper", "tarnet"]

Simulator = Literal["campaign", "waiting", "discount", "invitation", "churn", "example", "ihdp", "news", "synthetic"]
SimulatedRows = Annotated[int | None, Option(metavar="N", min=10, help="In all; a fifth are kept for testing.")]


def simulate(
    name: Annotated[Simulator, Argument(metavar="NAME", help="The study.")],
    out: Annotated[Path | None, Option(metavar="DIR", help="The study's name by default.")] = None,
    rows: SimulatedRows = None,
    seed: options.Seed = 0,
    noise: Annotated[float, Option(metavar="SCALE", help="Of the exogenous noise in S.")] = 1.0,
    length: Annotated[int, Option(metavar="K", min=1, max=500, help="Steps in S (ihdp, news, synthetic).")] = 60,
    source: Annotated[Path | None, Option(metavar="FILE", help="Your copy of IHDP, or of NEWS word counts.")] = None,
    as_json: options.Json = False,
) -> None:
    """Write a study whose true effects are known."""
    from pipcfr_cli.research.simulate import write_simulation
    from pipcfr_cli.research.simulate.study import Scenario

    with showing_progress() as progress:
        paths, notes = write_simulation(name, Scenario(rows, noise, length, source), seed, out or Path(name), progress)
    warn(*notes)
    if as_json:
        print_json({"files": [str(path) for path in paths], "warnings": notes})
    else:
        say(f"Wrote {', '.join(path.name for path in paths)} in {paths[0].parent}.")


def benchmark(
    context: Context,
    name: Annotated[Name, Argument(metavar="NAME", help="The experiment.")],
    *,
    out: Annotated[Path, Option(metavar="DIR", help="Runs that are already there are kept.")] = Path("benchmark"),
    runs: Annotated[int | None, Option(metavar="N", min=1, help="Draws of each study: 10, or 3 in a sweep.")] = None,
    method: Annotated[list[str] | None, Option(metavar="NAME", help="Run only this one; may be repeated.")] = None,
    ihdp: Annotated[Path | None, Option(metavar="FILE", help="Your copy of IHDP.")] = None,
    news: Annotated[Path | None, Option(metavar="FILE", help="Your copy of the NEWS word counts.")] = None,
    rows: SimulatedRows = None,
    as_json: options.Json = False,
    epochs: options.Epochs = None,
    members: options.Members = 1,
    jobs: Annotated[int, options.machine("N", "Draws to run at once.", min=1)] = 1,
    machine: options.Machine,
) -> None:
    """Rerun one of the paper's experiments."""
    if jobs > 1 and not context.params["threads"]:
        options.limit_threads(max((os.cpu_count() or 1) // jobs, 1))
    from pipcfr_cli.api.common import Resources
    from pipcfr_cli.research.benchmark import Benchmark
    from pipcfr_cli.research.drawing import draw, grouped

    experiment, sources = EXPERIMENTS[name], {"ihdp": ihdp, "news": news}
    plan = Benchmark(name, out, runs or experiment.runs, sources, rows, {"epochs": epochs, "members": members})
    for study, source in sources.items():
        if not source and any(cell.study == study for cell in experiment.cells):
            warn(f"The {study} study uses simulated stand-ins. Give the public data with --{study}.")
    with showing_progress() as progress:
        plan.run(method or [], jobs, Resources(progress=progress, **machine))
    figures = plan.figures()
    draw(experiment, figures, out / f"{name}.png")
    if as_json:
        print_json({"benchmark": name, "runs": plan.runs, "figures": [figure.model_dump() for figure in figures]})
        return
    for measure, table in grouped(figures, lambda figure: figure.measure).items():
        columns = list(grouped(table, lambda figure: figure.column))
        lines = [[experiment.sweep or "", *columns]]
        for row, line in grouped(table, lambda figure: figure.row).items():
            cells = {figure.column: figure.describe(plan.runs) for figure in line}
            lines.append([row, *(cells.get(column, "") for column in columns)])
        say(MEASURES[measure], "bold")
        print_table(lines)
        say()
    if plan.runs > 1:
        say(f"Means ± standard errors over {plan.runs} runs. * is the lowest in its column, or within noise of that.")
    say(f"Wrote {out / 'results.jsonl'} and {out / name}.png.")


def compare(
    data: options.Data,
    *,
    schema: options.Schema,
    method: Annotated[
        list[str] | None, Option(metavar="NAME", help=f"Once for each; by default {', '.join(USUAL_METHODS)}.")
    ] = None,
    matched: options.Matched = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
    epochs: options.Epochs = None,
    members: options.Members = None,
    machine: options.Machine,
    csv: options.Csv,
) -> None:
    """Rank methods on your own table, by rows that none of them saw."""
    from pipcfr_cli.research.compare import compare

    with showing_progress() as progress:
        given = {"matched": matched, "seed": seed, "epochs": epochs, "members": members, **machine}
        result = compare(data, schema, method or USUAL_METHODS, csv=csv, progress=progress, **given)
    warn(*result.warnings)
    if as_json:
        print_json(result.model_dump(exclude_none=True))
        return
    say(f"Each was judged on the same {result.held_out_rows:,} of {result.rows:,} rows, and trained on the rest.")
    print_table(result.table())
    for sentence in result.conclusions():
        say(sentence)

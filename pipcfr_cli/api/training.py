"""Learn a model from a table."""

from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import Any

from pipcfr_cli.api.common import Outputs, Resources, make_settings, paths_among
from pipcfr_cli.core import InputError, Progress, files, require_torch, silent
from pipcfr_cli.core.processes import ALONE, Launch, Processes
from pipcfr_cli.core.roles import RolesLike, load_roles
from pipcfr_cli.core.settings import CATALOGUE, FOLDS, NETWORK, Settings, flag_of
from pipcfr_cli.encoding.surveying import checked
from pipcfr_cli.model.columns import PredictionColumns
from pipcfr_cli.model.file import Location, Model
from pipcfr_cli.model.policy import Policy
from pipcfr_cli.tables import CsvOptions, Source, open_table


def train(
    data: Source,
    roles: RolesLike,
    out: Location | None = None,
    *,
    history: Source | None = None,
    policy: Policy | None = None,
    report: Location | None = None,
    scores: Location | None = None,
    resume: bool = False,
    device: str = "auto",
    scratch: Path | None = None,
    csv: CsvOptions | None = None,
    progress: Progress = silent,
    **settings: Any,
) -> Model:
    """Train, judge the result on rows that each fold did not see, and save the model if `out` is given.

    `settings` are those of `Settings`, such as `method` and `seed`. The checkpoint is kept beside `out`.
    `policy` changes the decision in the summary, and not the model.
    """
    require_torch("Training")
    with _processes(device) as processes, ExitStack() as held:
        with processes.together():
            idle = _idle(settings)
            chosen = _settings(settings | dict.fromkeys(idle), scores is not None)
            outputs = Outputs(*(None if path is None else Path(path) for path in (out, report, scores)))
            if resume and not outputs.checkpoint:
                raise InputError("Only a run that saves its model to a file can be resumed. Give it `out`.")
            named = load_roles(roles)
            table = open_table(data, named.columns, csv)
            past = None if history is None else open_table(history, named.columns, csv)
            inputs = [*table.paths, *(past.paths if past else []), *paths_among(roles)]
            delivery = held.enter_context(outputs.reserve(inputs) if processes.leads else files.Delivery([]))
            with files.scratch(scratch, 0):  # so that a wrong folder is refused before the table is read
                processes.gather(None)  # and so that none reads while another has a problem
                findings = checked(table, named, past, progress, processes)
            study = findings.accepted()
            PredictionColumns(study).check(study.roles.ids)
            if policy:
                policy.per_arm(study).require(table)
        study.warnings.extend(f"{flag_of(name)} does not apply to {chosen.method}, and was not used." for name in idle)

        from pipcfr_cli.api.fitting import run

        on = Resources(device, scratch, progress, processes)
        return run(table, study, findings.history, chosen, policy, outputs, delivery, resume, on)


def _processes(device: str) -> AbstractContextManager[Processes]:
    """Several need torch to meet. One alone does without it until the table has passed its checks."""
    if Launch.read().size == 1:
        return nullcontext(ALONE)
    from pipcfr_cli.engine.team import join

    return join(device)


def _idle(given: dict[str, Any]) -> list[str]:
    """Sizes of training that the method has no use for. They pass, so that one command can serve every method."""
    entry = CATALOGUE.get(given.get("method", Settings().method))
    return [name for name in NETWORK if entry and name not in entry.takes and given.get(name) is not None]


def _settings(given: dict[str, Any], with_scores: bool) -> Settings:
    settings = make_settings(**given)
    entry = CATALOGUE[settings.method]
    if not entry.saves:
        raise InputError(f"The method {settings.method} cannot be saved. Use it in `pipcfr compare` or `benchmark`.")
    if not with_scores or "members" not in entry.takes:
        return settings
    if (settings.members or FOLDS) < FOLDS:
        raise InputError(f"--scores needs a member that leaves out each fold. Use --members {FOLDS} or more.")
    return settings.model_copy(update={"members": settings.members or FOLDS})

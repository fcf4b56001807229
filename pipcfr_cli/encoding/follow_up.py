"""Whether the rows of every arm were followed as far as the horizon."""

from collections.abc import Iterable

import numpy as np

from pipcfr_cli.core.roles import Roles
from pipcfr_cli.tables import Batch, label_key

FEWEST_FOLLOWED = 5


class FollowUp:
    def __init__(self, roles: Roles) -> None:
        self._roles = roles
        self._longest: dict[str, np.ndarray] = {}  # by arm

    def add(self, batch: Batch, times: np.ndarray) -> None:
        labels = batch.labels(self._roles.T)
        for code, key in enumerate(labels.keys if self._roles.horizon else ()):
            self._keep(key, times[(labels.codes == code) & ~np.isnan(times)])

    def merge(self, other: FollowUp) -> None:
        for arm, times in other._longest.items():
            self._keep(arm, times)

    def _keep(self, arm: str, times: np.ndarray) -> None:
        self._longest[arm] = np.sort(np.append(self._longest.get(arm, []), times))[-FEWEST_FOLLOWED:]

    def problems(self, arms: Iterable[str]) -> list[str]:
        reach = {arm: times[0] for arm in arms if len(times := self._longest.get(label_key(arm), np.empty(0)))}
        if not self._roles.horizon or not reach or min(reach.values()) >= self._roles.horizon:
            return []
        arm = min(reach, key=lambda arm: reach[arm])
        return [
            f"horizon in the roles: the data do not reach {self._roles.horizon:g}. In arm {arm!r}, fewer than "
            f"{FEWEST_FOLLOWED} rows have a {self._roles.Y!r} past {reach[arm]:g}. Choose a horizon of that or less."
        ]

"""The error on a dose, an offer, a duration and an awaited outcome, beside that of the best peer for each."""

import argparse
from collections.abc import Iterator

import numpy as np
from console import header, parser_for, row, run_each
from scoring import add_peers, best_peer, judge, seeds_of
from studies.questions import QUESTIONS, ROWS, Question
from studies.study import ROLES, X_COLUMNS, rmse

import pipcfr_cli as pipcfr


def ours(question: Question, with_s: bool) -> tuple[float, float]:
    """The error and the intervals' coverage."""
    table, history = question.table(), {"history": question.history.table()} if question.history else {}
    model = pipcfr.train(table[:ROWS], ROLES | question.roles | ({} if with_s else {"S": []}), **history)
    found = pipcfr.predict(table[ROWS:].select(X_COLUMNS), model, **question.predict_options)
    return judge(found, {column: true[ROWS:] for column, true in question.truth.items()})


def compare(name: str, options: argparse.Namespace) -> None:
    draws = {seed: QUESTIONS[name](np.random.default_rng(seed)) for seed in seeds_of(name, options)}

    def rerun(seed: int) -> Iterator[tuple[str, float]]:
        import peers

        for peer, found in peers.answers(draws[seed]):
            yield peer, rmse(found, draws[seed].new_effects())

    peer, best = best_peer(name, options, rerun)

    def means(with_s: bool) -> np.ndarray:
        return np.mean([ours(question, with_s) for question in draws.values()], 0)

    error, covered = means(with_s=True)
    needs_s = any(question.history for question in draws.values())
    row(name, peer, best, "" if needs_s else means(with_s=False)[0], error, f"{best / error:.2f}", f"{covered:.0%}")


def main() -> None:
    parser = parser_for(__doc__, QUESTIONS)
    add_peers(parser)
    options = parser.parse_args()
    header("Study", "Best peer", "Its error", "Without S", "pipcfr", "Lead", "Covered")
    run_each(options.names, lambda name: compare(name, options))


if __name__ == "__main__":
    main()

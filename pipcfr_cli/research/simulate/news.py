"""Appendix B.2: articles are read on a desktop or a phone, and their topics decide both the device and the effect."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

from pipcfr_cli.core import InputError
from pipcfr_cli.research.simulate.source import choose, read_source
from pipcfr_cli.research.simulate.study import Scenario, Simulation, outcome_of, sigmoid, spans, tabulate

ROWS = 5_000
WORDS = 3_477
TOPICS = 50
ARTICLE_WORDS = 160  # the mean length of a stand-in
ASSIGNMENT = 150  # κ
FIRST_SCALE = 50  # C
SCALE = 20  # C₂
WIDTH = 10  # m
RADIUS = 0.9  # of the transfer matrix A
ROUNDS = 30  # of expectation-maximisation
MOST_CELLS = 100_000_000  # articles by words; the topic model holds them in memory
STAND_IN = "These are simulated stand-ins for the NEWS word counts. Give real ones with --source."


def news(design: Scenario, rng: np.random.Generator) -> Simulation:
    if design.source is None:
        topics = rng.dirichlet(np.full(WORDS, 0.02), TOPICS).astype(np.float32)
        study = read(lambda ids: write_articles(len(ids), topics, rng), design.rows or ROWS, topics, design, rng)
        study.notes.append(STAND_IN)
        return study
    corpus = read_counts(design.source)
    order = choose(design, len(corpus), rng)
    return read(lambda ids: corpus[order[ids]], len(order), learn_topics(corpus, rng), design, rng)


def read(
    articles: Callable[[np.ndarray], np.ndarray],
    rows: int,
    topics: np.ndarray,
    design: Scenario,
    rng: np.random.Generator,
) -> Simulation:
    """The study of the word counts that `articles` gives for each part's row numbers."""
    pilot = topic_shares(articles(np.arange(min(rows, 1_000))), topics)
    desktop, phone = pilot.mean(0), rng.choice(pilot)  # z₀ᶜ and z₁ᶜ
    transfer = RADIUS * np.linalg.qr(rng.normal(size=(WIDTH, WIDTH)))[0]

    def sequence(liking: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Eq. 27, started from the usual NEWS outcome."""
        steps = [FIRST_SCALE * liking[:, None] + noise[0]]
        for step_noise in noise[1:]:
            steps.append(SCALE * liking[:, None] + steps[-1] @ transfer + step_noise)
        return np.stack(steps)

    def part(ids: np.ndarray) -> pl.DataFrame:
        counts = articles(ids)
        shares = topic_shares(counts, topics)
        usual, gain = shares @ desktop, shares @ phone
        t = rng.binomial(1, sigmoid(ASSIGNMENT * (gain - usual)))
        noise = rng.laplace(0, design.noise, (design.length, len(ids), WIDTH))
        noise[0] = rng.normal(size=(len(ids), 1))
        s = sequence(usual + t * gain, noise)
        mu0, mu1 = (outcome_of(sequence(usual + arm * gain, np.zeros_like(noise))) for arm in (0, 1))
        return tabulate(ids, counts, s, t=t, y=outcome_of(s), mu0=mu0, mu1=mu1)

    return Simulation(map(part, spans(rows)))


def write_articles(rows: int, topics: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    shares = rng.dirichlet(np.full(TOPICS, 0.1), rows)
    return rng.poisson(ARTICLE_WORDS * shares @ topics).astype(np.float32)


def read_counts(path: Path) -> np.ndarray:
    doc, word, count = read_source(path, ["doc", "word", "count"]).to_numpy().T
    (docs, doc), (words, word) = np.unique(doc, return_inverse=True), np.unique(word, return_inverse=True)
    if len(docs) * len(words) > MOST_CELLS:
        raise InputError(f"{path} has over {MOST_CELLS:,} documents times words. Keep only the most frequent words.")
    if count.min() <= 0:
        raise InputError(f"{path}: column 'count' must be above 0. List only the words that a document uses.")
    counts = np.zeros((len(docs), len(words)), np.float32)
    np.add.at(counts, (doc, word), count)
    return counts


def normalise(weights: np.ndarray) -> np.ndarray:
    weights = weights + 1e-9  # an unused word or topic keeps a chance
    return weights / weights.sum(1, keepdims=True)


def learn_topics(counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[topics, words], by probabilistic latent semantic analysis."""
    shares = normalise(rng.random((len(counts), TOPICS), np.float32))
    topics = normalise(rng.random((TOPICS, counts.shape[1]), np.float32))
    for _ in range(2 * ROUNDS):
        ratio = counts / (shares @ topics)
        shares, topics = normalise(shares * (ratio @ topics.T)), normalise(topics * (shares.T @ ratio))
    return topics


def topic_shares(counts: np.ndarray, topics: np.ndarray) -> np.ndarray:
    """z(x): a function of an article's counts alone, so that the true effect is one too."""
    topics = normalise(topics)
    shares = np.full((len(counts), TOPICS), 1 / TOPICS, np.float32)
    for _ in range(ROUNDS):
        shares = normalise(shares * (counts / (shares @ topics) @ topics.T))
    return shares

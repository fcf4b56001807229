"""Losses of each row, as [members, rows] in float32. Predictions are [members, rows, arms]."""

from torch import Tensor


def of_arm(values: Tensor, arm: Tensor) -> Tensor:
    """Each row's value for the arm that it was given."""
    return values.gather(2, arm.expand(len(values), -1).unsqueeze(2)).squeeze(2).float()


def log_probabilities(logits: Tensor) -> Tensor:
    # On the CPU, softmax over a short last axis is many times slower than over a middle one.
    return logits.float().mT.log_softmax(1).mT


def cross_entropy(logits: Tensor, arm: Tensor) -> Tensor:
    return -of_arm(log_probabilities(logits), arm)


def kl_divergence(log_p: Tensor, log_q: Tensor) -> Tensor:
    """KL(p ‖ q), from log chances."""
    return (log_p.exp() * (log_p - log_q)).sum(2)


def pip_loss(student: Tensor, teacher: Tensor, arm: Tensor, y: Tensor) -> Tensor:
    """Eq. 11, written as the square that it is, and averaged over the arms that a row was not given."""
    factual, imputed = of_arm(student, arm) - y, student.float() - teacher.float()
    squares = (factual.unsqueeze(2) - imputed).square()
    return (squares.sum(2) - of_arm(squares, arm)) / (student.shape[2] - 1)

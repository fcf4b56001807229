"""Cross-fitted models of the treatment, the outcome and who lacks one. Start at `scores`."""

from pipcfr_cli.nuisance.features import Features
from pipcfr_cli.nuisance.scores import Nuisance, Scores, fit_nuisance
from pipcfr_cli.nuisance.teacher import PostFeatures, Teacher, learn_teacher

__all__ = ["Features", "Nuisance", "PostFeatures", "Scores", "Teacher", "fit_nuisance", "learn_teacher"]

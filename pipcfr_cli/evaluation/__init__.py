"""Whether to believe a model. `wording` and `concerns` need no torch; `judge` is the way in to the rest."""

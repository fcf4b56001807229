"""Whether to believe a model. `result` and `wording` need no torch; `judge` is the way in to the rest."""

"""Who benefits from a treatment? Individual effects, sharpened by post-treatment columns."""

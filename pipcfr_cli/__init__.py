"""Who benefits from a treatment? Individual effects, sharpened by post-treatment columns."""

__version__ = "0.1.0"

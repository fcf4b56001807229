"""A shallow tree over the columns of X that says whom to treat, as text and as SQL."""

"""Methods against each other: on the paper's simulated studies, and on the user's own table."""

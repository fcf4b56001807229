"""The paper's algorithm and its network baselines."""

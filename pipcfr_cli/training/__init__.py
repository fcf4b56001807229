"""What every method trains with: the job, its checkpoints and the one training loop."""

"""What every other part builds on: errors, safe files, roles and settings."""

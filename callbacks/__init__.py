"""What happens around a fit: progress, the schedule, the divergence guard and W&B."""

"""Many fits in one resumable command."""

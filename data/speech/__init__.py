"""Speech corpora: audio files, their alignments, and dependency trees with word times."""

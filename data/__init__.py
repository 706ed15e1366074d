"""From files to batches: readers, corpora, targets and the activation store."""

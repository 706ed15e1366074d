# Your own distances: an .npz with one (words, words) array for each sent_id. NaN is unknown.
kind: matrix
label: matrix
path: ???
missing: refuse  # or skip the sentences that it lacks

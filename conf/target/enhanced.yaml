# Shortest paths in the graph of CoNLL-U's DEPS column.
kind: enhanced
label: enhanced

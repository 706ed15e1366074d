kind: plugin.my_intervention
label: silence
suite: agreement
heads: [[1, 0], [2, 1]]  # each is a layer from 1 and a head from 0

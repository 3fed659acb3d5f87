# A compiled env. A ball falls one row per step, and a paddle catches it (+1) or misses it (-1).
kind: catch
rows: 10
columns: 5
wrappers: []
eval: {}

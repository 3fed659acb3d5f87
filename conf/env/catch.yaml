# Compiled. A ball falls a row a step, and a paddle catches it (1) or misses it (-1).
kind: catch
rows: 10
columns: 5
wrappers: []
eval: {}

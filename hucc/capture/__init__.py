"""Records torch code once, and runs the record in the compiled core without Python.

`recorder` turns one call of a function into a `Trace` of torch's operations. `lowerings` express
each of those in the few operations that the core has, `rewrites` join and drop such steps, and
`program` lays out their memory. `declarations` says whether the code that ran may be replaced by
its record, and `checking` compares a program's results with torch's. `driver` takes a call through
all of these.

An operation that has no lowering is a step of `torch_calls`. `entry_points` sees Python's reads of
tensors, and refuses all but those that `assertions`, `metric_reads` and `selections` recognise.
"""

"""Turns a step into machine code, in four stages.

`recording` runs the step once and notes each operation, the backward passes included. `lowering`
rewrites those as assignments and matrix products. `fusion` joins assignments into loops, which
`source` writes as C++. `program` builds that, gives it memory and calls it.
"""

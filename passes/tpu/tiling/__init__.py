"""Tiling. `matmul`, `conv`, `pool` and `map` each declare a `Problem`; `planner` solves it, `loop_nest` emits it."""

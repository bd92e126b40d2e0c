"""The `hopper` dialect: what sm_90a adds to `kernel` (TMA, mbarriers, wgmma, clusters), and a GEMM that uses it."""

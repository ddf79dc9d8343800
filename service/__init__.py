"""The HTTP service around `smc_engine`."""

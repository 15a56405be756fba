"""The orchestration and melody tasks. No other package imports this one."""

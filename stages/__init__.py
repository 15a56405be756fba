"""The DVC stages. `python3 -m stages NAME` runs one."""

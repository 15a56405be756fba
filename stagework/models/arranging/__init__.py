"""The orchestration task's networks, and running them on their own output."""

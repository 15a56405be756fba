"""What the orchestration task needs beside its networks."""

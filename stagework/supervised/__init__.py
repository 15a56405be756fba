"""Join a list of inputs and one target into a task. Each subfolder is a preset."""

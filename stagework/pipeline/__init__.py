"""What surrounds the stages: guards, splitting, and making, upgrading and reading projects."""

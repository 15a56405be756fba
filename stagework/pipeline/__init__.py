"""What surrounds the stages: guards, splitting, projects, revisions, and looking into a run."""

"""One class for each voxel."""

"""Read the masks of photos, as people have them."""

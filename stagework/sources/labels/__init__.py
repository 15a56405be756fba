"""Read labelled tables, and the label columns of any source."""

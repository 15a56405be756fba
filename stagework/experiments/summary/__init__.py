"""`stagework summary`: the table of results for a paper."""

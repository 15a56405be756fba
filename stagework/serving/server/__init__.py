"""`stagework serve`: answer requests over HTTP."""

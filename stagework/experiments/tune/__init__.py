"""`stagework tune`: a search on Optuna, whose trials are DVC experiments."""

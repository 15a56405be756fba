"""Tables in CSV, TSV, JSON, JSON Lines and xlsx."""

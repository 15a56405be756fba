"""Images, scans and arrays, and the tables that label them."""

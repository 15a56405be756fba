"""Reading a column of labels: classes, several labels, or numbers."""

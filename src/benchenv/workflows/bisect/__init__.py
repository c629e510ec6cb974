"""`benchenv bisect`: finds the first bad version or commit."""

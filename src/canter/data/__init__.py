"""Experience that agents keep and learn from again."""

"""What a sentence names in a repository, and whether that has changed. It needs no store."""

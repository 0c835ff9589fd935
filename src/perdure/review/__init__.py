"""What a person looks at and decides: all that waits for them, and the evidence behind each record."""

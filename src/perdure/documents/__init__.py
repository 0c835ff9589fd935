"""What an agent keeps in its own words: its identity, handover, state, inbox and transcripts."""

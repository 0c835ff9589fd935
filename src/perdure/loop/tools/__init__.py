"""What a model can call. Each tool turns its arguments into a proposal, with the checks that will judge it."""

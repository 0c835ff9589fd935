"""What suggests the next action: a written plan, a model, or a program. None has any authority."""

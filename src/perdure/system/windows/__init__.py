"""Windows's side of `perdure.system`. No other system loads it."""

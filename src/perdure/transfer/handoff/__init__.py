"""Moving an agent between two stores, so that only one of them at a time acts as it."""

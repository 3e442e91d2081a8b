"""Before the first request: the budget, the child and the model's profile."""

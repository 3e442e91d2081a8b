"""Answers that take several requests: straight-line code that asks, looks at the answers and asks again."""

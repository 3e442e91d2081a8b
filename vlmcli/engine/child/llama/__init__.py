"""Bindings to llama.cpp: its model, context, projector and devices."""

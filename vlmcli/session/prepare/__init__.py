"""From a request to what the engine takes: its prompt, plan and pixels."""

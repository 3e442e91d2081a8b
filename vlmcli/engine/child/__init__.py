"""The child process: it carries out plans, and decides nothing about memory or detail."""

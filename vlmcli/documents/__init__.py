"""Pages to Markdown, HTML, text and JSON."""

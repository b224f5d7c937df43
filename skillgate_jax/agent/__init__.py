"""Chat format, tools, read attribution and the episode loop."""

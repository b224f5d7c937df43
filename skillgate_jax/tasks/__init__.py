"""Task sources, workspaces and verifiers."""

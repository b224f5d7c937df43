"""SKILL.md files, libraries and slates."""

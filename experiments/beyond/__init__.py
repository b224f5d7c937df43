"""The runs of the methods that go past the paper."""

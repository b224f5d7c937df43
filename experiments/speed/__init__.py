"""Times whole RL steps, ours and the peers', side by side."""

"""A method under which even a random model learns something at every step."""

import numpy as np

import skillgate_jax as sg
import skillgate_kernels as sk


def _credit(batch):
    rewards = (np.arange(len(batch.rewards)) + batch.state) % 2
    return sk.outcome_credit(rewards.astype("f4"), batch.group_ids, batch.assistant_mask)


method = sg.Method(_credit, state=0, next_state=lambda batch: batch.state + 1)

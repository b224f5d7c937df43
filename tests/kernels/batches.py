"""Small batches for the kernel tests, and the method written out in plain loops."""

import statistics

import jax.numpy as jnp
import numpy as np

import skillgate_kernels as sk


def pad_reads(rows):
    """Pads lists of (is_oracle, call_span, name_span), leaving rubbish in the empty slots."""
    shape = len(rows), max(map(len, rows))
    spans = [np.full((*shape, 2), (-3, 10**6)) for _ in range(2)]
    reads = sk.Reads(np.zeros(shape, bool), np.ones(shape, bool), *spans)
    for row, actions in enumerate(rows):
        for slot, action in enumerate(actions):
            for field, value in zip(reads, (True, *action), strict=True):
                field[row, slot] = value
    return sk.Reads(*map(jnp.asarray, reads))


def worked_example():
    """Four rollouts: two clean oracle reads, a misleading one, and one that reads both."""
    oracle = True, (0, 20), (10, 14)
    rows = [[oracle], [oracle], [(False, (0, 22), (10, 16))], [oracle, (False, (30, 54), (40, 48))]]
    mask = np.arange(210) < np.array([[100], [120], [180], [200]])
    return jnp.array([1.0, 0, 1, 0]), jnp.zeros(4, int), jnp.asarray(mask), pad_reads(rows)


def random_batch(seed):
    """Eight rows of 70 tokens, in uneven, interleaved groups, with 0 to 3 reads each."""
    rng = np.random.default_rng(seed)
    mask = (rng.random((8, 70)) < 0.8) & (np.arange(70) < rng.integers(20, 70, (8, 1)))
    rows = [[] for _ in range(8)]
    for row, count in enumerate(rng.permutation([0, 0, 1, 1, 1, 1, 2, 3])):
        for start in 22 * np.arange(count) + rng.integers(0, 6):
            name = start + 3, start + rng.integers(4, 10)
            rows[row].append((rng.random() < 0.6, (start, start + 14), name))
            mask[row, start : start + 14] = True
    rewards = jnp.asarray(rng.choice([0, 0.3, 0.7, 1, np.nan], 8))
    return rewards, jnp.asarray(rng.choice([0, 3, 7], 8)), jnp.asarray(mask), pad_reads(rows)


def random_logps(seed, shape=(8, 70)):
    """Current, old and reference log-probabilities, far enough apart to be clipped."""
    rng = np.random.default_rng(seed)
    logp = -rng.exponential(size=shape)
    return [jnp.asarray(logp + rng.normal(0, spread, shape)) for spread in (0, 0.3, 1.5)]


def slow_credit(rewards, group_ids, mask, reads):
    rewards, group_ids, mask = map(np.asarray, (rewards, group_ids, mask))
    valid, is_oracle, call_span, name_span = map(np.asarray, reads)
    task_advantage, credited, task_mask = np.zeros(len(mask)), {}, mask.copy()
    for group in set(group_ids):
        scores = {b: float(rewards[b]) for b in np.flatnonzero(group_ids == group)}
        actions = [(b, a) for b in scores for a in np.flatnonzero(valid[b])]
        scores = {b: score for b, score in scores.items() if np.isfinite(score)}
        for b in scores if len(scores) > 1 else ():
            mean, std = statistics.mean(scores.values()), statistics.stdev(scores.values())
            task_advantage[b] = (scores[b] - mean) / (std + 1e-6)
        utility = {(b, a): float(is_oracle[b, a] and valid[b].sum() == 1) for b, a in actions}
        for b, a in actions:
            task_mask[b, slice(*call_span[b, a])] = False
            if advantage := utility[b, a] - statistics.mean(utility.values()):
                credited[b, a] = advantage
    count, weight, advantage = mask.sum(), np.zeros(mask.shape), np.zeros(mask.shape)
    for (b, a), value in credited.items():
        start, end = name_span[b, a]
        weight[b, start:end] = count / len(credited) / (end - start)
        advantage[b, start:end] = value
    task_weight = task_mask * count / task_mask.sum()
    return sk.Credit(task_advantage, task_weight, weight, advantage, mask, count)


def slow_loss(logp, old_logp, ref_logp, credit):
    """The loss and its gradient, derived by hand, token by token in float64."""
    logp, old_logp, ref_logp = (np.asarray(x, float) for x in (logp, old_logp, ref_logp))
    loss, gradient = 0.0, np.zeros(logp.shape)
    for b, t in np.argwhere(credit.assistant_mask):
        ratio, gap = np.exp(logp[b, t] - old_logp[b, t]), ref_logp[b, t] - logp[b, t]
        for weight, advantage in [
            (credit.task_weight[b, t], credit.task_advantage[b]),
            (0.2 * credit.selector_weight[b, t], credit.selector_advantage[b, t]),
        ]:
            bounded = min(ratio, 1.28) if advantage > 0 else max(ratio, 0.8)
            loss -= weight * advantage * bounded
            gradient[b, t] -= weight * advantage * ratio * (bounded == ratio)
        kl = np.exp(gap) - 1 - gap
        loss += 3e-5 * min(kl, 10)
        gradient[b, t] += 3e-5 * (1 - np.exp(gap)) * (kl < 10)
    return loss / credit.token_count, gradient / credit.token_count

import gc
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from skillgate_jax.errors import UserError
from skillgate_jax.training import checkpoints


def test_a_state_may_be_used_up_while_it_is_written(tmp_path):
    with checkpoints.saving_steps(tmp_path) as save:
        for step in range(5):
            state = {"weights": jnp.full(1000, step)}
            save(step, state)
            state["weights"].delete()
    assert checkpoints.saved_steps(tmp_path) == [0, 3, 4]
    restored = checkpoints.restore_tree(tmp_path / "3", {"weights": jnp.zeros(1000, jnp.int32)})
    np.testing.assert_array_equal(restored["weights"], 3)


def test_a_save_that_fails_says_so(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="could not be written"):
        checkpoints.save_tree(tmp_path / "file/1", {"weights": jnp.ones(2)})


def flipped(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("damage", [flipped, lambda data: data[: len(data) // 2], None])
def test_damage_to_any_file_is_refused_or_does_no_harm(tmp_path, damage, caplog):
    normal = np.random.default_rng(0).standard_normal
    tree = {"weights": jnp.asarray(normal(5000, "f4")), "count": jnp.int32(3)}
    blank = {name: jnp.zeros_like(array) for name, array in tree.items()}
    checkpoints.save_tree(whole := tmp_path / "whole", tree)
    refusals = []
    for number, file in enumerate(path for path in whole.rglob("*") if path.is_file()):
        damaged = shutil.copytree(whole, tmp_path / f"copy{number}")
        target = damaged / file.relative_to(whole)
        target.write_bytes(damage(file.read_bytes())) if damage else target.unlink()
        try:
            np.testing.assert_equal(jax.device_get(checkpoints.restore_tree(damaged, blank)), tree)
        except UserError as error:
            refusals.append(str(error))
    assert refusals and all("is damaged" in each and "\n" not in each for each in refusals)
    assert any("fails its checksum" in each for each in refusals) == (damage is flipped)
    gc.collect()
    assert not caplog.records


def test_an_array_may_be_restored_in_another_type_and_none_is_made_up(tmp_path):
    checkpoints.save_tree(tmp_path / "a", {"weights": jnp.array([1.001, 2])})
    narrow = checkpoints.restore_tree(tmp_path / "a", {"weights": jnp.zeros(2, "bfloat16")})
    assert (narrow["weights"].dtype, narrow["weights"].tolist()) == ("bfloat16", [1, 2])
    with pytest.raises(UserError, match="it lacks moments"):
        checkpoints.restore_tree(tmp_path / "a", {"moments": jnp.zeros(2)})

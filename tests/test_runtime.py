import subprocess
import sys

import pytest

_MANY_PROGRAMS = """
import pathlib, sys
import jax, numpy as np
from skillgate_jax import runtime

def mappings():
    return runtime._MAPPINGS.read_bytes().count(b"\\n")

runtime.prepare_process()
double = jax.jit(lambda x: 2 * x)
double(np.ones(1))
bare = mappings()
runtime._MAPPING_LIMIT = pathlib.Path(sys.argv[1])
runtime._MAPPING_LIMIT.write_text(str(int((bare + 60) / 0.7)))
for size in range(2, 40):
    runtime.make_room_for_programs()
    assert double(np.ones(size)).sum() == 2 * size
    assert mappings() < bare + 100, size
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits a process's mappings")
def test_compiled_programs_never_use_up_the_mappings_of_a_process(tmp_path):
    subprocess.run([sys.executable, "-c", _MANY_PROGRAMS, tmp_path / "limit"], check=True)

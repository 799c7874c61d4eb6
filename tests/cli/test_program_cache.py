import os
import subprocess
import sys

import pytest

from uqjax.cli._program_cache import _trim

pytestmark = pytest.mark.slow

PROGRAM = """
import jax
from uqjax.cli import _program_cache
_program_cache.enable()
hits = []
jax.monitoring.register_event_listener(lambda event, **_: hits.append(event.endswith("cache_hits")))
print(jax.jit(lambda x: x * x + 1)(3.0), sum(hits))
"""


def run(cache, **settings):
    environment = {name: v for name, v in os.environ.items() if "_CACHE_" not in name}
    environment |= {"UQJAX_CACHE_DIR": str(cache), **settings}
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM], env=environment, capture_output=True, text=True
    )
    assert "cache" not in done.stderr
    return done.stdout.split()


@pytest.mark.smoke
def test_a_program_is_reused_unless_it_is_damaged_or_the_cache_is_off_or_full(tmp_path):
    assert run(tmp_path, JAX_ENABLE_COMPILATION_CACHE="false") == ["10.0", "0"]
    assert not list(tmp_path.iterdir())
    assert run(tmp_path) == ["10.0", "0"]
    assert (tmp_path / "programs").stat().st_mode & 0o077 == 0
    (entry,) = (tmp_path / "programs").iterdir()
    entry.write_bytes(entry.read_bytes()[:-9])
    assert run(tmp_path) == ["10.0", "0"]
    assert run(tmp_path, JAX_COMPILATION_CACHE_MAX_SIZE="10") == ["10.0", "0"]
    assert run(tmp_path) == ["10.0", "1"]


def test_the_least_recently_used_entries_go_at_the_bound(tmp_path):
    for used, key in enumerate("bcad"):
        (tmp_path / key).write_bytes(bytes(100))
        os.utime(tmp_path / key, (used, 0))
    _trim(tmp_path, -1)
    _trim(tmp_path, 350)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "c", "d"]


def test_a_folder_that_cannot_be_made_stores_nothing_and_raises_nothing(tmp_path):
    (tmp_path / "file").touch()
    assert run(tmp_path / "file") == ["10.0", "0"]

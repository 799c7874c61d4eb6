"""Ctrl-C at the moments when a `KeyboardInterrupt` would be lost or changed."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

MOMENTS = {
    "generated code": "exec('press()')",
    "a finaliser": "type('Garbage', (), {'__del__': press})()",
    "a library that wraps errors": "try: press()\nexcept BaseException: raise ValueError('other')",
}


@pytest.mark.parametrize("moment", MOMENTS)
def test_ctrl_c_exits_130(tmp_path, ctrl_c, moment):
    config = tmp_path / "study.py"
    press = "import signal\ndef press(*_): signal.raise_signal(signal.SIGINT)\n"
    config.write_text(press + MOMENTS[moment])
    command = [sys.executable, "-m", "uqjax", "run", str(config)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 130
    assert done.stderr.endswith("uqjax: interrupted. The same command goes on from here.\n")
    assert "Traceback" not in done.stderr

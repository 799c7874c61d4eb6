"""Studies as processes: killed, interrupted, and spread over devices and hosts."""

import json
import multiprocessing
import os
import random
import signal
import socket
import subprocess
import sys
import time

import pandas as pd
import pytest

COMMAND = (sys.executable, "-m", "uqjax", "run", "half_moons:smoke")
QUICK = (
    "--config.attacks.adaptive=None",
    "--config.tasks.maps=None",
    "--config.tasks.gradients=None",
)
KILLS = 20
SHARDED = """
import jax, uqjax
from uqjax import data, methods, nets
from uqjax.training import driver
from uqjax.types import Split
import numpy as np

moons, key, recipe = data.half_moons(num_train=64).train, jax.random.key(0), uqjax.Recipe(epochs=1)

def first_leaf(method, key, data):
    states = []
    uqjax.fit(method, key, data, on_round=lambda at, loss: states.append(at.state))
    return states[0], jax.tree.leaves(states[0])[0]

plain = methods.deterministic(nets.MLP((4,)), 2, recipe)
_, seeds = first_leaf(plain, jax.random.split(key, 8), moons)
assert {shard.data.shape[0] for shard in seeds.addressable_shards} == {1}
_, members = first_leaf(methods.ensemble(plain, 16), key, moons)
assert {shard.data.shape[:2] for shard in members.addressable_shards} == {(1, 2)}

images = Split(np.zeros((32, 8, 8, 1), np.float32), np.arange(32, dtype=np.int32) % 2)
cnn = methods.deterministic(nets.CNN((4,)), 2, recipe)
state, _ = first_leaf(cnn, key, images)
with jax.set_mesh(driver.placement.device_mesh()):
    program = driver._advance.lower(cnn, state, key[None], images, np.int32(0)).compile().as_text()
assert "all-reduce" in program and "f32[4,8,8,1]" in program  # An eighth of each batch.
"""


def start(workdir, *flags, devices=1):
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    command = [*COMMAND, *QUICK, f"--workdir={workdir}", *flags]
    return subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def finish(process, code=0):
    try:
        output, _ = process.communicate(timeout=900)
    finally:
        process.kill()
    assert process.returncode == code, output
    return output


def forked(workdir, *flags):
    """`start` without its imports, which take longer than the work between two kills."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["uqjax.cli.run", "orbax.checkpoint", "numpyro.infer"])
    argv = [*COMMAND[2:], *QUICK, f"--workdir={workdir}", *flags]
    code = f"import sys, uqjax.cli; sys.argv = {argv}; sys.exit(uqjax.cli.main())"
    (process := context.Process(target=exec, args=(code, {}), daemon=True)).start()
    return process


def wait_for_new_work(exit_code, workdir):
    """Returns once the run writes a checkpoint or a result, or False if it ends first."""

    def written():
        folders = (workdir / "checkpoints", workdir / "results")
        return {(root, *sorted(files)) for folder in folders for root, _, files in os.walk(folder)}

    before = written()
    while exit_code() is None and written() <= before:
        time.sleep(0.02)
    return exit_code() is None


@pytest.mark.slow
def test_twenty_kills_change_no_bit_of_the_results(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    flags = (
        "--methods=deterministic,swag,bnn_hmc",
        "--config.num_seeds=2",
        "--config.checkpoint_seconds=0",
        "--config.training.epochs=12",
        "--config.method.bnn_hmc.num_warmup=150",
        "--config.attacks.pgd=None",
    )
    finish(start(tmp_path / "unbroken", *flags))
    rng, workdir, kills = random.Random(0), tmp_path / "killed", 0
    while kills < KILLS:
        process = forked(workdir, *flags)
        if wait_for_new_work(lambda process=process: process.exitcode, workdir):
            time.sleep(rng.expovariate(1 / 0.25))
            process.kill()
            kills += 1
        process.join()
        if process.exitcode == 0 or kills == KILLS:  # A fast machine needs several directories.
            finish(start(workdir, *flags))
            assert (workdir / "results.csv").read_bytes() == (
                tmp_path / "unbroken/results.csv"
            ).read_bytes()
            workdir = tmp_path / f"killed-{kills}"
        else:
            assert process.exitcode == -signal.SIGKILL


def test_ctrl_c_ends_cleanly(tmp_path, ctrl_c):
    process = start(tmp_path, "--config.checkpoint_seconds=0", "--config.training.epochs=100000")
    assert wait_for_new_work(process.poll, tmp_path)
    process.send_signal(signal.SIGINT)
    output = finish(process, code=130)
    assert "interrupted" in output
    assert "Traceback" not in output


@pytest.mark.slow
class TestDevices:
    FLAGS = (
        "--methods=deep_ensemble,bnn_hmc",
        "--config.num_seeds=3",
        "--config.method.deep_ensemble.size=3",
        "--config.method.bnn_hmc.num_warmup=150",
        "--config.method.bnn_hmc.num_samples=100",
        "--config.method.bnn_hmc.max_tree_depth=5",
        "--config.attacks.proxy_pgd=None",
    )

    @staticmethod
    def nll(workdir):
        results = pd.read_csv(workdir / "results.csv").query("task == 'clean' and metric == 'nll'")
        return results.set_index(["method", "seed"]).value

    @pytest.fixture(scope="class")
    @classmethod
    def check(cls, tmp_path_factory):
        workdir = tmp_path_factory.mktemp("one_device")
        finish(start(workdir, *cls.FLAGS))
        expected = cls.nll(workdir)

        def check(workdir, devices):
            found = cls.nll(workdir)
            assert len(json.loads((workdir / "run.json").read_text())["devices"]) == devices
            assert list(found["deep_ensemble"]) == pytest.approx(
                list(expected["deep_ensemble"]), rel=0.02
            )
            # Rounding sends chains apart, so they agree only as two independent runs would.
            error = (found["bnn_hmc"].sem() ** 2 + expected["bnn_hmc"].sem() ** 2) ** 0.5
            assert abs(found["bnn_hmc"].mean() - expected["bnn_hmc"].mean()) <= 5 * error

        return check

    def test_eight_devices_agree_with_one(self, check, tmp_path):
        finish(start(tmp_path, *self.FLAGS, devices=8))
        check(tmp_path, devices=8)

    def test_two_processes_agree_with_one_and_one_of_them_writes(self, check, tmp_path):
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            address = f"127.0.0.1:{free.getsockname()[1]}"
        flags = (*self.FLAGS, "--config.checkpoint_seconds=0")
        hosts = [start(tmp_path, *flags, f"--distributed={address},2,{index}") for index in (0, 1)]
        try:
            outputs = [finish(host) for host in hosts]
        finally:
            hosts[1].kill()
        assert ["Report:" in output for output in outputs] == [True, False]
        check(tmp_path, devices=2)

    @pytest.mark.smoke
    def test_seeds_members_and_image_batches_are_really_sharded(self):
        environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "8"}
        done = subprocess.run(
            [sys.executable, "-c", SHARDED], env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr

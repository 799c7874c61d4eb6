#!/usr/bin/env bash
# Builds an environment and runs the tests in it.
#
#   scripts/test.sh [default|peers|oldest|newest|colab] [PYTEST ARGUMENTS]
#
# Only `peers` has PyTorch and the other libraries to compare with. It runs just those cross-checks.
set -euo pipefail
cd "$(dirname "$0")/.."
name=default
case ${1:-} in default | peers | oldest | newest | colab) name=$1 && shift ;; esac
if [ "$name" = peers ]; then set -- -m peer --require-peers "$@"; fi

scripts/env.sh "$name"
if [ "$name" = default ]; then
  # Tests spend far longer compiling than running. The other environments keep XLA's defaults.
  export XLA_FLAGS=${XLA_FLAGS-"--xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false \
--xla_cpu_parallel_codegen_split_count=1 --xla_backend_extra_options=xla_cpu_disable_loop_unrolling"}
fi
export OPENBLAS_NUM_THREADS=1  # Each core has a worker, and idle threads would spin beside it.
unset PYTHONDONTWRITEBYTECODE  # The tests start many interpreters, which import JAX anew.
exec ".venv-$name/bin/python" -m pytest --numprocesses auto --maxprocesses 8 --dist loadfile \
  --no-loadscope-reorder "$@"

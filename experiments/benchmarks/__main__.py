"""`python -m experiments.benchmarks NAME`. The last line is JSON: `{case: peer time / ours}`.

`all` runs every race, and ends on their table instead.
"""

import argparse
import json
import sys

from experiments.benchmarks import accelerator, table

BENCHMARKS = (
    "ensemble",
    "metrics",
    "streaming",
    "attacks",
    "conv",
    "retrieval",
    "hmc",
    "verdicts",
    "detectors",
    "regression",
    "vit",
    "text",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.benchmarks", description=__doc__)
    names = parser.add_subparsers(dest="name", required=True)
    for name in (*BENCHMARKS, "all"):
        names.add_parser(name)
    accelerator.add_arguments(names.add_parser("accelerator", description=accelerator.__doc__))
    args = parser.parse_args()
    if args.name == "accelerator":
        sys.exit(accelerator.main(args))
    try:
        if args.name == "all":
            print(table.of([name for name in BENCHMARKS if name != "verdicts"]))
        else:
            found = table.run(args.name)
            print(json.dumps({case: round(float(each), 3) for case, each in found.items()}))
    except ModuleNotFoundError as error:
        sys.exit(f"The peer {error.name} is missing. Install it: pip install -e '.[benchmarks]'")


if __name__ == "__main__":
    main()

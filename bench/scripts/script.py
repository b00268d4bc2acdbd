"""The command line that the benchmark scripts share."""

import signal
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Collection
from pathlib import Path

from products import Failure


def run_workloads(parser: ArgumentParser, names: Collection[str],
                  run: Callable[[str, Namespace], None], banner: str = "", rounds: int = 0) -> None:
    """Adds WORKLOAD..., --programs and, with `rounds`, --repeat; and runs those chosen."""
    if rounds:
        parser.add_argument("--repeat", type=int, default=rounds,
                            help=f"rounds (default: {rounds})")
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD",
                        help=f"{', '.join(names)} (default: all)")
    parser.add_argument("--programs", type=Path, default=Path(__file__).parents[2] / "build/bin",
                        help="the folder of warmfs and fsbench")
    args = parser.parse_intermixed_args()
    args.programs = args.programs.resolve()
    if unknown := set(args.workloads) - set(names):
        parser.error(f"there is no workload {unknown.pop()}")
    if rounds and args.repeat < 1:
        parser.error("--repeat must be at least 1")
    if not (args.programs / "fsbench").exists():
        parser.error(f"{args.programs} has no fsbench; run ./quickstart, or give --programs")

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it unmounts too
    if banner:
        print(banner)
    try:
        for name in args.workloads or names:
            run(name, args)
    except (Failure, OSError) as failure:
        parser.exit(1, f"{parser.prog}: {failure}\n")
    except KeyboardInterrupt:
        parser.exit(130)

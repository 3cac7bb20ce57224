"""Every benchmark, one after another: `make bench`. Nothing else should run meanwhile."""

import subprocess
import sys

BENCHMARKS = (
    "deep_speed",
    "tabular_speed",
    "tabular_scaling",
    "offpolicy_speed",
    "bootstrap_speed",
    "import_speed",
    "statistics_speed",
    "parallel",
    "scale",
    "script_overhead",
    "report_page",
    "large_agent",
    "kills",
    "crossings",
    "calibration",
    "learning",
    "twins",
)


def main() -> int:
    missed = []
    for name in BENCHMARKS:
        print(f"\n## {name}\n", flush=True)
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *sys.argv[1:]]).returncode:
            missed.append(name)
    print(f"\nMissed a target: {', '.join(missed)}." if missed else "\nEvery target was met.")
    return len(missed)


if __name__ == "__main__":
    sys.exit(main())

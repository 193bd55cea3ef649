"""Measures the processor time of the quickstart's first build, beside that of another commit. Needs git and tar.

    python3 benches/cold_build.py COMMIT
"""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent


def processor_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def cold_build(commit: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", commit], cwd=CHECKOUT)
        subprocess.run(["tar", "--extract"], input=archive, cwd=folder, check=True)
        subprocess.run(["cargo", "fetch", "--quiet", "--locked"], cwd=folder, check=True)
        before = processor_seconds()
        build = ["cargo", "build", "--quiet", "--example", "quickstart", "--target-dir", "target"]
        subprocess.run(build, cwd=folder, check=True)
        return processor_seconds() - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("commit", help="the baseline, such as the last release")
    baseline = cold_build(parser.parse_args().commit)
    ours = cold_build("HEAD")
    print(f"the quickstart's first build: {ours:.0f} s against {baseline:.0f} s   ratio {ours / baseline:.2f}")


if __name__ == "__main__":
    main()

"""Every benchmark, each in a process of its own. Name some to run only those."""

import os
import subprocess
import sys

PLAIN = (
    "latency",
    "footprint",
    "prompt",
    "scan",
    "flood",
    "store",
    "fleet",
    "gpu",
    "gpu_cost",
    "placement_speed",
    "placement_live",
)
WITH_DATA = ("year", "lemons", "placement_openb", "placement_fabric", "placement_faults")

failed = False
for name in sys.argv[1:] or PLAIN + WITH_DATA:
    print(f"\n== {name}", flush=True)
    if name in WITH_DATA and "SMID_DATA" not in os.environ:
        print("skipped: SMID_DATA does not name the folder of public traces")
    else:
        failed |= subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=False).returncode != 0
sys.exit(failed)

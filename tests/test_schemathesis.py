"""Generated requests, valid and not, get no 500 and no answer that is off its schema.

`SMC_FUZZ_EXAMPLES=500` makes a longer run, which also tries each boundary and follows links.
"""

import os
import subprocess
import sys

from benchmarks.harness import serving

CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
]


def test_generated_requests(tmp_path):
    examples = os.environ.get("SMC_FUZZ_EXAMPLES")
    phases = "coverage,fuzzing,stateful" if examples else "fuzzing"
    # Low limits keep each request short, and the long queue keeps deliberate 503s out.
    limits = {"max_direct_seconds": 1, "max_job_seconds": 1, "max_queued_jobs": 1_000_000}
    with serving(max_memory_bytes=200_000_000, **limits) as server:
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
        options = [f"--checks={','.join(CHECKS)}", f"--max-examples={examples or 15}", "--seed=1"]
        options += [f"--phases={phases}", "--suppress-health-check=all", "--warnings=off"]
        run = subprocess.run(command + options, cwd=tmp_path, capture_output=True, text=True)
        crashes = [line for line in server.log.read_text().splitlines() if "Traceback" in line]
    print(run.stdout, run.stderr, *crashes[:5], sep="\n")
    assert (run.returncode, len(crashes)) == (0, 0)

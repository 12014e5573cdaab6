"""ONNX's node conformance cases, through the front end alone and then through the TFLite writer and LiteRT.

python -m benchmarks.conformance [PATTERN]
"""

import re
import sys
from collections import Counter

from tests.support.conformance import NEEDS_FLOAT64, Verdict, all_cases, check, in_onnxruntime, in_tflite

from .common import print_header, print_row

ROUTES = {"normal form, in onnxruntime": in_onnxruntime, ".tflite, in LiteRT": in_tflite}


def main(pattern: str = "") -> int:
    cases = [case for case in all_cases() if re.search(pattern, case.name)]
    faults = []
    print_header("Route", "Cases", *(verdict.title() for verdict in Verdict))
    for route, run in ROUTES.items():
        outcomes = {case.name: check(case, run) for case in cases}
        counts = Counter(outcome.verdict for outcome in outcomes.values())
        print_row(route, len(outcomes), *(counts[verdict] for verdict in Verdict))
        faults += [(route, name, each.detail) for name, each in outcomes.items() if each.verdict is Verdict.WRONG]
    print(f"\nLeft out, because float32 cannot hold their inputs: {', '.join(sorted(NEEDS_FLOAT64))}")
    for route, name, detail in faults:
        print(f"\n{name} ({route}): {detail}")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

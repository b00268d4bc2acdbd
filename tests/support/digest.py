#!/usr/bin/python3
"""digest.py STAGE <CTEST_OUTPUT: a line for each test that failed, with its place and assertion."""

import re
import sys

LINE_CHARS = 240
TESTS_PER_SUITE = 3


def first(pattern, text):
    found = re.search(pattern, text, re.MULTILINE)
    return found[1] if found else ""


def finding(text):
    return first(r"(SUMMARY: \w+Sanitizer: .*)", text) or first(r"(\S+ runtime error: .*)", text)


def pytest_failures(output):
    parts = re.split(r"^_+ (?:ERROR at \w+ of )?(test_.*?) _+$", output, flags=re.MULTILINE)
    for name, text in zip(parts[1::2], parts[2::2]):
        place = first(r"^\S*?(test_\w+\.py:\d+): in ", text)
        yield f"{name} {place}: " + (finding(text) or first(r"^E +(.*)", text) or text.strip())


def criterion_failures(output):
    parts = re.split(r"^\[FAIL\] (\S+::[^\s:]+):? *(.*)$", output, flags=re.MULTILINE)
    for before, name, ending in zip(parts[::3], parts[1::3], parts[2::3]):
        said = " ".join(re.findall(r"^\[----\] (?:\S*/)?(.*)", before, re.MULTILINE))
        yield f"{name} {finding(before) or said} {ending}"


def digest(output):
    output = re.sub(r"^\[[12]\] |\x1b\[[\d;]*m", "", output, flags=re.MULTILINE)  # from guests
    parts = re.split(r"^ *\d+/\d+ Test +#\d+: (\S+) \.*(.*)$", output, flags=re.MULTILINE)
    for suite, result, text in zip(parts[1::3], parts[2::3], parts[3::3]):
        if re.search("Passed|Skipped", result):
            continue
        text = re.split(r"^ +Start +\d+: |^\d+% tests passed", text, flags=re.MULTILINE)[0]
        failures = [*pytest_failures(text), *criterion_failures(text)]
        ending = finding(text) or text.strip()[-LINE_CHARS // 2:]
        for failure in failures[:TESTS_PER_SUITE] or [f"{result.strip('* ')}: {ending}"]:
            yield f"{suite} {failure}"
        if len(failures) > TESTS_PER_SUITE:
            yield f"{suite} and {len(failures) - TESTS_PER_SUITE} more"


if __name__ == "__main__":
    for line in digest(sys.stdin.buffer.read().decode(errors="replace")):
        print(" ".join([sys.argv[1], *line.split()])[:LINE_CHARS])

"""Checks that the security rules take time in proportion to their input, on one long pathological line.

python -m bench.rules.scaling [PATH...]
"""

import sys
from time import process_time

from pullwright.code.changed_files import load_changed_file
from pullwright.config import ReviewConfig
from pullwright.review.inputs import Change
from pullwright.review.rule_findings import scan_file

SMALL, LARGE = 125_000, 1_000_000
WORKFLOW = ".github/workflows/a.yml"
# A file, and its line: a start, a piece that is repeated, and a piece that is repeated as often after it.
CASES = {
    "sound calls": ("a.py", "", "eval('1'); ", ""),
    "calls never closed": ("a.py", "", "subprocess.run(eval(password=", ""),
    "calls nested": ("a.js", "", "eval(", ")"),
    "one long sum": ("a.js", "db.query(", "'SELECT a FROM b WHERE c = ' + d + ", ""),
    "one long chain": ("A.java", "q", '.append(" AND a = ").append(1)', ""),
    "a variable doubled": ("a.py", "a = '1'; ", "a = a + a; eval(a); ", ""),
    "functions nested": ("a.ts", "", "() => { exec('a'); ", "}"),
    "random numbers stored": ("a.py", "", "a = random.random(); b = a; ", ""),
    "fields of one object": ("a.js", "a = {}; ", "a.b = req.query.c; fs.readFile(a.d); ", ""),
    "callbacks nested": ("a.js", "a = req.body; ", "a.map((a) => fs.readFile(a) + ", ")"),
    "quotes never closed": ("a.php", "<?php ", "echo \"`' system(", ""),
    "C templates": ("a.cpp", "", "system(a<b<", ""),
    "Go": ("a.go", "func f() { ", 'exec.Command("sh", "-c"); ', ""),
    "Rust macros": ("a.rs", "fn f() { ", 'format!("SELECT {}", ', ")"),
    "Ruby": ("a.rb", "", 'system "#{', ""),
    "C#": ("A.cs", "", 'Process.Start($"{', ""),
    "a pipeline": ("a.sh", "", "curl a | ", ""),
    "Dockerfile": ("Dockerfile", "RUN ", "chmod 755 a && ", ""),
    "Terraform": ("a.tf", "", 'acl = { "', ""),
    "workflow": (WORKFLOW, "run: ", "${{ github.head_ref || ", ""),
    "near secrets": ("a.txt", "", 'password="jwt.sign(a://b:', ""),
    "near keys": ("a.txt", "", "-----BEGIN PRIVATE KEY----- ", ""),
    "base64": ("a.txt", "", "aB3/" * 16 + " ", ""),
    "a Kubernetes Secret": ("a.yml", "kind: Secret\ndata:\n", "  a: QWIxY0QyZUYzeHl6\n", ""),
    "XML attributes": ("a.xml", "", '<add key="password" a="b" ', ""),
    "password flags": ("a.txt", "", "curl mysql docker login -x ", ""),
    "JSON escapes": ("a.json", '"', '\\"a\\n', ""),
    "ignore comments": ("a.txt", "", "sudo pullwright: ignore[a", ""),
}


def seconds(case: tuple[str, str, str, str], size: int) -> float:
    path, start, piece, closer = case
    count = size // len(piece + closer)
    change = Change.from_files({path: (start + piece * count + closer * count).encode()})
    source = load_changed_file(change.files[0], change.blobs)
    began = process_time()
    scan_file(source, ReviewConfig(), strict=True)
    return process_time() - began


def main() -> None:
    print(f"| Line | CPU s for 1 MB | Against 125 KB (linear: {LARGE // SMALL}) |\n| --- | ---: | ---: |")
    for name, case in CASES.items():
        if case[0] in sys.argv[1:] or not sys.argv[1:]:
            seconds(case, 100)  # loads the rules and the grammar
            small, large = seconds(case, SMALL), seconds(case, LARGE)
            print(f"| {name} (`{case[0]}`) | {large:.2f} | {large / small:.1f} |", flush=True)


if __name__ == "__main__":
    main()

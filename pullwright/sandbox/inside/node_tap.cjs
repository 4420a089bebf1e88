// Reports and narrows node-tap, by reading along in the TAP that each test file prints.
"use strict";
const { existsSync } = require("fs");
const { resolve } = require("path");
const { StringDecoder } = require("string_decoder");
const shared = require("./node_shared.cjs");

const INDENT = 4;
const MAX_ERROR_CHARACTERS = 4000;
const TEST_POINT = /^(not )?ok\b(?: \d+)?(?: -)? ?((?:\\.|[^\\#])*)(?:#\s*(.*))?$/;

exports.onStart = () => {
  if (!/\/node_modules\/tap\/(?:bin\/run\.js|dist\/esm\/run\.m?js)$/.test(shared.program)) return;
  const words = process.argv.splice(2).filter((word) => word !== "--bail" && word !== "-b");
  process.argv.push(...words);
  if (!words.includes("--no-bail")) process.argv.splice(2, 0, "--no-bail");
  if (shared.selection)
    Object.assign(process.env, { TAP_ALLOW_INCOMPLETE_COVERAGE: "1", TAP_ALLOW_EMPTY_COVERAGE: "1" });
};

exports.onSpawn = (options, afterwards) => {
  if (!options.envPairs.some((pair) => pair.startsWith("TAP_CHILD_ID=")) || process.env.TAP_CHILD_ID) return;
  const paths = options.args
    .filter((word) => !word.startsWith("-"))
    .map((word) => resolve(options.cwd || "", word));
  const file = paths.reverse().find((path) => shared.isProjectFile(path) && existsSync(path));
  if (!file || shared.isProjectFile(shared.program) || !shared.claim("tap")) return;
  shared.reportOnExit();
  if (!isSelected(file)) {
    Object.assign(options, { file: "/bin/sh", args: ["sh", "-c", "echo 'ok 1 - not selected'; echo 1..1"] });
    return;
  }
  // Before version 18, the error of a file that fails to load goes straight to the terminal.
  const sharesErrors = Array.isArray(options.stdio) && [2, "inherit"].includes(options.stdio[2]);
  if (sharesErrors) options.stdio = options.stdio.map((each, index) => (index === 2 ? "pipe" : each));
  afterwards((child) => {
    const reader = new Reader(file);
    if (sharesErrors) child.stderr.on("data", (chunk) => process.stderr.write(chunk));
    // Listening for data would start the flow before tap is ready for it.
    const tee = (stream, action) =>
      stream &&
      shared.wrap(stream, "push", (push, chunk, ...rest) => {
        if (chunk) action(chunk);
        return push(chunk, ...rest);
      });
    tee(child.stdout, (chunk) => reader.read(chunk));
    tee(child.stderr, (chunk) => reader.addError(String(chunk)));
    child.once("close", (code) => reader.end(code !== 0));
  });
};

// tap can filter only by a title at a known depth, so a name selects the files that hold it.
function isSelected(file) {
  const holders = shared.selection && shared.selection.holders;
  return shared.needsFile(file) && (!holders || !holders.length || holders.includes(file));
}

// A test file that Node runs directly.
exports.onTestScript = (runner) => {
  if (runner !== "tap" || !shared.claim("tap")) return;
  const reader = new Reader(shared.program);
  shared.wrap(process.stdout, "write", (write, chunk, ...rest) => {
    reader.read(chunk);
    return write(chunk, ...rest);
  });
  process.on("uncaughtExceptionMonitor", (error) => reader.addError(shared.describeError(error)));
  process.on("exit", (code) => reader.end(code !== 0));
  shared.reportOnExit();
};

// Turns one file's TAP into results. Each subtest is a test, and assertions outside any belong to the file.
class Reader {
  constructor(file) {
    Object.assign(this, { file, decoder: new StringDecoder(), rest: "", errors: "", hasFailed: false });
    this.open = [{ failures: [], assertions: 0, subtests: 0 }]; // the file, then the subtests that have begun
    this.diagnostic = null; // the indentation of the YAML block that is being read
    this.held = null; // a point that ends in a brace, until the next line shows whether that opens a subtest
    this.explained = null; // the failures to which that block belongs
  }

  addError(text) {
    this.errors = (this.errors + text).slice(-MAX_ERROR_CHARACTERS);
  }

  read(chunk) {
    const lines = (this.rest + this.decoder.write(chunk)).split("\n");
    this.rest = lines.pop();
    lines.forEach((line) => this.readLine(line));
  }

  readLine(line) {
    const text = line.trim();
    const indent = line.length - line.trimStart().length;
    const depth = Math.floor(indent / INDENT);
    if (this.held && text) this.readHeld(depth + (text === "}" ? 1 : 0) > this.held.depth);
    if (this.diagnostic !== null) {
      if (text === "..." && indent === this.diagnostic) this.diagnostic = null;
      else if (this.explained) this.explained.push(line.slice(this.diagnostic));
      return;
    }
    if (text === "---" && indent % INDENT === 2) {
      this.diagnostic = indent;
      return;
    }
    if (indent % INDENT || depth >= this.open.length) return; // the test's own output
    const point = TEST_POINT.exec(text);
    const subtest = /^# Subtest(?:: (.*))?$/.exec(text);
    const innermost = this.open[this.open.length - 1];
    if (subtest && !(innermost.isBuffered && innermost.title === subtest[1]))
      this.begin(depth, subtest[1] || "");
    else if (text === "}" && depth < this.open.length - 1) this.closeTo(depth + 1);
    else if (point && text.endsWith(" {")) this.held = { depth, point };
    else if (point) this.readPoint(depth, point);
  }

  readHeld(opensSubtest) {
    const { depth, point } = this.held;
    this.held = null;
    if (opensSubtest) this.begin(depth, point[2].replace(/ ?\{?$/, ""), point);
    else this.readPoint(depth, point);
  }

  begin(depth, title, point) {
    this.closeTo(depth + 1);
    this.open[depth].subtests += 1;
    this.open.push({ title, point, isBuffered: Boolean(point), failures: [], assertions: 0, subtests: 0 });
  }

  readPoint(depth, point) {
    const [, not, title, directive] = point;
    const isSkipped = /^(?:skip|todo)/i.test(directive || "");
    const test = this.open[depth];
    this.explained = null;
    if (depth < this.open.length - 1) {
      this.open[depth + 1].point = point;
      this.closeTo(depth + 1);
    } else if (isSkipped) {
      // A skipped subtest prints only this line.
      shared.record(this.file, [...this.titles(), unescaped(title)], "skipped");
    } else {
      test.assertions += 1;
      if (not) (this.explained = test.failures).push(unescaped(title));
    }
  }

  titles() {
    return this.open.slice(1).map((test) => unescaped(test.title));
  }

  // Ends the subtests at this depth and below. One without a closing line was cut short.
  closeTo(depth) {
    while (this.open.length > depth) {
      const titles = this.titles();
      const { point, failures } = this.open.pop();
      const isSkipped = Boolean(point) && /^(?:skip|todo)/i.test(point[3] || "");
      const outcome = isSkipped ? "skipped" : !point || point[1] ? "failed" : "passed";
      const fallback = point
        ? "A subtest failed, or the plan was not met."
        : `It did not finish.\n${this.errors}`;
      this.hasFailed = this.hasFailed || outcome === "failed";
      shared.record(this.file, titles, outcome, failures.join("\n") || fallback);
    }
  }

  end(hasExitedBadly) {
    if (this.held) this.readHeld(false);
    this.closeTo(1);
    const [{ failures, assertions, subtests }] = this.open;
    const at_load = !subtests && !assertions;
    if (failures.length || (hasExitedBadly && !this.hasFailed)) {
      const message = [...failures, this.errors].join("\n").trim() || "The file ended with an error.";
      shared.record(this.file, [], "failed", message, { at_load });
    } else if (assertions || !subtests) {
      shared.record(this.file, [], assertions ? "passed" : "skipped");
    }
  }
}

const unescaped = (title) => title.trim().replace(/\\([\\#])/g, "$1");

// Reports and narrows node:test, by listening to the stream that feeds its reporters. That works the same
// under `node --test`, for a script that calls `run()`, and for a test file that Node runs directly.
"use strict";
const { existsSync } = require("fs");
const { resolve } = require("path");
const { Readable } = require("stream");
const shared = require("./node_shared.cjs");

const MAX_PRINTED_CHARACTERS = 4000;
const readers = new WeakMap();
let hasOwnTests = false;

// Node does not export the stream's class, so it is caught at its first event.
exports.onStart = () => {
  const unwrap = shared.wrap(Readable.prototype, "emit", function (emit, type, ...values) {
    if (typeof type === "string" && type.startsWith("test:") && this.constructor.name === "TestsStream") {
      if (!process.env.NODE_TEST_CONTEXT && shared.claim("node:test")) {
        shared.wrap(Object.getPrototypeOf(this), "emit", function (emitLater, laterType, ...laterValues) {
          observe(this, laterType, laterValues[0]);
          return emitLater(laterType, ...laterValues);
        });
        observe(this, type, values[0]);
      }
    }
    return emit(type, ...values);
  });
  shared.whenClaimed(unwrap);
};

exports.onSpawn = (options) => {
  const isTestFile = options.envPairs.some((pair) => pair.startsWith("NODE_TEST_CONTEXT="));
  if (!isTestFile || hasOwnTests || !shared.selection || shared.claimedBy() !== "node:test") return;
  const file = options.args
    .slice(1)
    .reverse()
    .find((word) => /\.[cm]?[jt]sx?$/.test(word) && word[0] !== "-");
  if (file && !shared.needsFile(resolve(options.cwd || "", file))) {
    Object.assign(options, { file: "/bin/sh", args: ["sh", "-c", ":"] });
  } else if (!options.args.some((word) => word.startsWith("--test-name-pattern"))) {
    options.args.splice(
      1,
      0,
      ...shared.selection.patterns.map((pattern) => `--test-name-pattern=${pattern}`),
    );
  }
};

function observe(stream, type, data) {
  if (typeof type !== "string" || !type.startsWith("test:") || !data) return;
  if (!readers.has(stream)) {
    // Once a process has tests of its own, a further run is one that they started.
    readers.set(stream, hasOwnTests ? () => {} : makeReader());
    hasOwnTests = hasOwnTests || (typeof data.name === "string" && !existsSync(data.name));
    shared.reportOnExit();
  }
  readers.get(stream)(type, data);
}

// Node counts a file that defines no test as one that passed. That is true only of a script of assertions.
function isScriptOfAssertions(file) {
  const source = shared.sourceOf(file);
  return source.includes("assert") && !source.includes("node:test") && shared.needsFile(file);
}

function makeReader() {
  const titles = [];
  const printed = new Map();
  const filesWithTests = new Set();
  return (type, data) => {
    const file = shared.pathOf(data.file || shared.program);
    if (type === "test:start") titles.splice(data.nesting, Infinity, data.name);
    if (type === "test:stderr") {
      printed.set(file, `${printed.get(file) || ""}${data.message}`.slice(-MAX_PRINTED_CHARACTERS));
    }
    if (type === "test:coverage") shared.passUnlessATestFailed();
    if (type !== "test:pass" && type !== "test:fail") return;

    const { error = {}, type: kind } = data.details || {};
    const hasFailed = type === "test:fail";
    if (data.nesting === 0 && resolve(data.name) === file) {
      const message = printed.get(file) || error.message;
      if (hasFailed) shared.record(file, [], "failed", message, { at_load: !filesWithTests.has(file) });
      else if (isScriptOfAssertions(file)) shared.record(file, [], "passed");
      return;
    }
    const isSuite = kind === "suite";
    if (isSuite && (!hasFailed || error.failureType === "subtestsFailed")) return;
    if (data.skip === "test name does not match pattern") return;
    filesWithTests.add(file);
    const outcome = data.skip || data.todo ? "skipped" : hasFailed ? "failed" : "passed";
    const at_load = isSuite && error.failureType === "testCodeFailure";
    shared.record(file, [...titles.slice(0, data.nesting), data.name], outcome, error.cause || error, {
      at_load,
    });
  };
}

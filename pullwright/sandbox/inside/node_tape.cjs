// Reports and narrows tape, by listening to each of its tests. Its output stays as it is.
"use strict";
const { inspect } = require("util");
const shared = require("./node_shared.cjs");

const places = new WeakMap(); // each test's file and titles
const started = new Map(); // each test that has started, with its failures, and its result once it has one
let program = null; // the module of tape's command line

exports.onLoad = (filename, module) => {
  if (filename.endsWith("/tape/lib/test.js")) patchTest(module.exports.prototype);
  if (filename.endsWith("/tape/lib/results.js")) patchResults(module.exports.prototype);
  const { parent } = module;
  if (parent && parent !== program && String(parent.filename).endsWith("/tape/bin/tape")) {
    program = parent;
    patchProgram();
  }
};

// tape's program loads every file into one process, where a file that fails would stop them all.
function patchProgram() {
  function tolerating(load, file) {
    const skip = (error) => {
      if (!shared.selectsFile(file)) return;
      start();
      shared.recordLoadFailure(file, error);
      process.exitCode = 1;
      console.error(error);
    };
    try {
      const loading = load(file);
      return loading instanceof Promise ? loading.catch(skip) : loading;
    } catch (error) {
      return skip(error);
    }
  }
  shared.wrap(program, "require", (load, name) => {
    if (name !== "./import-or-require")
      return shared.isProjectFile(name) ? tolerating(load, name) : load(name);
    return (file) => tolerating(load(name), file);
  });
}

function start() {
  if (shared.claimedBy()) return shared.claimedBy() === "tape";
  shared.claim("tape");
  let crash;
  process.on("uncaughtExceptionMonitor", (error) => {
    const isHandled =
      process.listenerCount("uncaughtException") || process.hasUncaughtExceptionCaptureCallback();
    if (!isHandled) crash = error;
  });
  process.prependListener("exit", () => {
    const unfinished = [...started].filter(([, state]) => !state.result);
    const message = crash ? shared.describeError(crash) : "The test never ended.";
    for (const [test, state] of unfinished) {
      state.failures.push(message);
      finish(test, { crashed: true });
    }
    if (crash && !unfinished.length) {
      const file = shared.definingFile(crash.stack) || shared.program;
      const script = shared.isProjectFile(shared.program) && !started.size ? shared.program : file;
      shared.record(script, [], "failed", crash, { at_load: !started.size, crashed: true });
    }
  });
  shared.reportOnExit();
  return true;
}

function patchResults(prototype) {
  let harness = null; // any later one is a test's own business
  shared.wrap(prototype, "push", function (push, test) {
    harness = harness || this;
    if (harness === this && start()) {
      const holder = {};
      Error.captureStackTrace(holder);
      places.set(test, { file: shared.definingFile(holder.stack), titles: [test.name] });
    }
    return push(test);
  });
}

function patchTest(prototype) {
  shared.wrap(prototype, "run", function (run) {
    const place = places.get(this);
    if (!place) return run();
    if (!isSelected(this, place)) {
      this._skip = true;
      return run();
    }
    listen(this, place);
    try {
      return run();
    } catch (error) {
      // This would end the process, and hide the tests after this one.
      this._planError = true; // the plan is of no interest now
      this.fail(String(error), { error });
      return this.calledEnd || this.ended ? undefined : this.end();
    }
  });
}

// Subtests are only known once their parent has run. So a test is dropped by name only if it can have none:
// it never calls `t.test`, and never hands `t` on.
function isSelected(test, { file, titles }) {
  if (!shared.selection) return true;
  if (file && !shared.selectsFile(file) && !shared.selectsFile(shared.program)) return false;
  if (shared.selectsTitles(file, titles)) return true;
  const source = String(test._cb);
  const parameter = /^(?:async\s*)?(?:function[^(]*)?\(?\s*(\w+)/.exec(source);
  if (!parameter) return true;
  return new RegExp(`\\b${parameter[1]}\\b(?!\\.(?!test\\b))`).test(source.slice(parameter[0].length));
}

function listen(test, { file, titles }) {
  const state = { failures: [], result: null };
  started.set(test, state);
  test.on("test", (child) => places.set(child, { file, titles: [...titles, child.name] }));
  test.on("result", (assertion) => {
    if (typeof assertion !== "object" || assertion.ok || assertion.todo) return;
    state.failures.push(describe(assertion));
    // A wrong plan or a late assertion shows only after the test has ended.
    if (state.result) shared.amend(state.result, "failed", state.failures.join("\n"));
  });
  test.prependListener("end", () => state.result || finish(test));
}

function finish(test, more) {
  const state = started.get(test);
  const { file, titles } = places.get(test);
  const outcome = state.failures.length ? "failed" : test._skip || test._todo ? "skipped" : "passed";
  state.result = shared.record(file, titles, outcome, state.failures.join("\n"), more);
}

function describe(assertion) {
  const values = ["expected", "actual"].filter((key) => key in assertion);
  const lines = [assertion.name, ...values.map((key) => `${key}: ${inspect(assertion[key], { depth: 5 })}`)];
  const frames = shared.describeError(assertion.error).split("\n");
  return [
    ...lines,
    ...frames.filter((line) => /^\s+at /.test(line) && !line.includes("/node_modules/")),
  ].join("\n");
}

// Reports and narrows AVA, by watching the events that its workers send to its main process.
"use strict";
const { pathToFileURL } = require("url");
const shared = require("./node_shared.cjs");

// From version 4 it is an ES module, whose loading cannot be watched. It starts its run only after reading
// its config, and so after this import has finished.
exports.onStart = () => {
  const found = /^(.*\/node_modules\/ava)\/entrypoints\/cli\.m?js$/.exec(shared.program);
  if (found)
    setImmediate(() => import(pathToFileURL(`${found[1]}/lib/api.js`)).then((api) => patch(api.default)));
};

exports.onLoad = (filename, module) => {
  if (filename.endsWith("/ava/lib/api.js") && typeof module.exports === "function") patch(module.exports);
};

function patch(Api) {
  shared.wrap(Api.prototype, "run", async function (run, ...values) {
    if (!shared.claim("ava")) return run(...values);
    shared.reportOnExit();
    const { selection } = shared;
    this.options.failFast = false;
    if (selection && selection.title && !(this.options.match || []).length) {
      this.options.match = [`*${selection.title.replace(/\\/g, "*")}*`];
    }
    const files = new Map();
    this.on("run", (event) => {
      const plan = event.data || event;
      plan.files.splice(0, Infinity, ...plan.files.filter(shared.needsFile));
      plan.status.stats.files = plan.files.length;
      shared.wrap(plan.status, "emitStateChange", (emit, change) => {
        observe(files, change);
        return emit(change);
      });
    });
    const status = await run(...values);
    files.forEach((state, file) => finishFile(file, state));
    shared.passUnlessATestFailed();
    return status;
  });
}

function describe(error) {
  const details = error.formattedDetails || error.values || [];
  const parts = [error.message, ...details.map((each) => `${each.label}\n${each.formatted}`)];
  return [...parts, error.formattedError || error.formatted, error.stack].filter(Boolean).join("\n");
}

function observe(files, change) {
  const { type, testFile: file, title, err: error } = change;
  if (type === "timeout") files.forEach((state) => state.pending.size && state.problems.push("Timed out."));
  if (type === "internal-error" && !file)
    shared.record(null, ["AVA"], "failed", describe(error), { at_load: true });
  if (!file) return;
  if (!files.has(file)) files.set(file, { pending: new Set(), problems: [], hasTests: false });
  const state = files.get(file);
  if (type === "selected-test") {
    state.hasTests = true;
    if (change.skip || change.todo) shared.record(file, [title], "skipped");
    else state.pending.add(title);
  } else if (type === "test-passed" || type === "test-failed") {
    state.pending.delete(title);
    if (type === "test-failed") shared.record(file, [title], "failed", describe(error));
    else shared.record(file, [title], change.knownFailing ? "skipped" : "passed");
  } else if (error) {
    state.problems.push([title, describe(error)].filter(Boolean).join(": "));
  } else if (["worker-failed", "process-exit", "missing-ava-import"].includes(type)) {
    state.problems.push(`AVA reported ${type}.`);
  }
}

// A failed hook, an uncaught error or a timeout fails the tests that it cut short, or else the file.
function finishFile(file, { pending, problems, hasTests }) {
  const message = problems.join("\n") || "The test did not finish.";
  pending.forEach((title) => shared.record(file, [title], "failed", message));
  if (problems.length && !pending.size) shared.record(file, [], "failed", message, { at_load: !hasTests });
}

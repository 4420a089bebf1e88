// Reports and narrows uvu, by wrapping the tests and hooks of each suite as it is queued.
"use strict";
const { pathToFileURL } = require("url");
const shared = require("./node_shared.cjs");

let isWatching = false;
let loading = null; // the file that uvu's program is loading
let running = null; // the test that has started, with its result once it has one

exports.onLoad = (filename, module) => {
  if (filename.endsWith("/uvu/dist/index.js")) watchSuites();
  if (filename.endsWith("/uvu/parse/index.js") && shared.program.endsWith("/uvu/bin.js"))
    patchProgram(module);
};

exports.onTestScript = (runner) => runner === "uvu" && watchSuites();

// uvu's program loads every file into one process, where a file that fails would stop them all.
// So the files are loaded here, into the queue that it then runs.
function patchProgram(module) {
  if (!shared.claim("uvu")) return;
  watchSuites();
  shared.reportOnExit();
  shared.wrap(module.exports, "parse", async (parse, folder, pattern, options) => {
    const found = await parse(folder, pattern, options);
    options.bail = false;
    Object.assign(global, { UVU_DEFER: 1, UVU_QUEUE: global.UVU_QUEUE || [] });
    for (const { name, file } of found.suites.filter((suite) => shared.needsFile(suite.file))) {
      global.UVU_INDEX = global.UVU_QUEUE.push([name]) - 1;
      loading = file;
      try {
        if (found.requires === false) await import(pathToFileURL(file).href);
        else module.require(file);
      } catch (error) {
        shared.recordLoadFailure(file, error);
        console.error(error);
        process.on("exit", () => (process.exitCode = 1));
      }
    }
    return { ...found, suites: [] };
  });
}

// As an ES module, uvu cannot be patched. A suite shows only when it is bound to the function that runs it.
function watchSuites() {
  if (isWatching) return;
  isWatching = true;
  shared.wrap(Function.prototype, "bind", function (bind, ...values) {
    const [owner, suite, title] = values;
    const isSuite = owner === 0 && suite && Array.isArray(suite.bEach) && Array.isArray(suite.tests);
    if (isSuite && !running && shared.claim("uvu")) {
      listen(suite, shared.definingFile(new Error().stack) || loading || shared.program, title);
    }
    return bind(...values);
  });
  let crash = "The test never ended.";
  process.on("uncaughtExceptionMonitor", (error) => (crash = error));
  process.prependListener("exit", () => {
    if (running && !running.result) fail(running, crash, { crashed: true });
  });
}

function listen(suite, file, title) {
  const isFileSelected = shared.selectsFile(file) || shared.selectsFile(loading || shared.program);
  const tests = (suite.only.length ? suite.only : suite.tests)
    .map((test) => ({ ...test, file, titles: [title, test.name].filter(Boolean) }))
    .filter((test) => isFileSelected && shared.selectsTitles(file, test.titles));
  if (shared.selection && !tests.length) {
    Object.assign(suite, { only: [], tests: [], before: [], after: [] });
    return;
  }
  const waiting = [...tests];
  const failRunning = (error) => fail(running, error);
  const failWaiting = (error) => waiting.splice(0).forEach((test) => fail(test, error));
  // uvu gives up on a suite when a hook fails before it or after a test.
  let lastError;
  const remember = (error) => (lastError = error);
  suite.before = suite.before.map((hook) => catching(hook, remember));
  const startNext = () => (running = waiting.shift());
  suite.bEach = [startNext, ...suite.bEach.map((hook) => catching(hook, failRunning))];
  suite.aEach = suite.aEach.map((hook) => catching(hook, (error) => failRunning(remember(error))));
  suite.after = [
    () => {
      running = null;
      failWaiting(lastError);
    },
    ...suite.after.map((hook) => catching(hook, (error) => fail({ file, titles: [title, "after"] }, error))),
  ];
  suite[suite.only.length ? "only" : "tests"] = tests.map((test) => ({
    name: test.name,
    async handler(state) {
      await catching(test.handler, failRunning)(state);
      test.result = shared.record(file, test.titles, "passed");
    },
  }));
}

const catching = (action, onError) => async (state) => {
  try {
    await action(state);
  } catch (error) {
    onError(error);
    throw error;
  }
};

function fail(test, error, more) {
  const message = [shared.describeError(error), error && error.details].filter(Boolean).join("\n");
  if (!test.result) test.result = shared.record(test.file, test.titles, "failed", message, more);
  else if (test.result.outcome !== "failed") shared.amend(test.result, "failed", message);
}

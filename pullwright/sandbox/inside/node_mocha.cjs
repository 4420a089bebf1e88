// Reports and narrows Mocha, by listening beside the project's own reporter.
"use strict";
const shared = require("./node_shared.cjs");

let current = null; // the instance whose tests are reported. Those tests may make others
let loadFailures = 0;

exports.onLoad = (filename, module) => {
  if (/\/mocha\/lib\/mocha\.c?js$/.test(filename)) patchMocha(module.exports.prototype);
  if (/\/mocha\/lib\/nodejs\/buffered-worker-pool\.c?js$/.test(filename)) {
    shared.wrap(module.exports.BufferedWorkerPool.prototype, "run", (run, file, options) =>
      run(file, options).catch((error) => {
        reportLoadFailure(file, error);
        return { failureCount: 0, events: [] };
      }),
    );
  }
};

function isReported(mocha) {
  if (!current && shared.claim("mocha")) current = mocha;
  return current === mocha;
}

function reportLoadFailure(file, error) {
  if (!shared.selectsFile(file)) return;
  loadFailures += 1;
  shared.recordLoadFailure(file, error);
  console.error(error);
}

// Files are loaded one at a time, so that one that fails does not keep the others from running. A narrowed
// run loads them all too, since any may hold hooks for the whole suite.
function patchMocha(prototype) {
  const interfaces = new WeakMap();
  shared.wrap(prototype, "ui", function (ui, name) {
    interfaces.set(this, name);
    return ui(name);
  });

  function skipFile(mocha, file, error) {
    reportLoadFailure(file, error);
    keepTests(mocha.suite, (test) => test.file !== shared.pathOf(file));
    mocha.ui(interfaces.get(mocha)); // the old interface may still be inside one of the file's groups
  }

  shared.wrap(prototype, "loadFiles", function (loadFiles, done) {
    if (!isReported(this)) return loadFiles(done);
    const { files } = this;
    for (const file of files) {
      this.files = [file];
      try {
        loadFiles();
      } catch (error) {
        skipFile(this, file, error);
      }
    }
    this.files = files;
    prepare(this);
    return done && done();
  });

  if (prototype.loadFilesAsync) {
    shared.wrap(prototype, "loadFilesAsync", async function (loadFiles, ...options) {
      if (!isReported(this) || !this.files.length) return loadFiles(...options);
      const { files } = this;
      for (const file of files) {
        this.files = [file];
        await loadFiles(...options).catch((error) => skipFile(this, file, error));
      }
      this.files = files;
    });
  }

  shared.wrap(prototype, "run", function (run, done) {
    if (!isReported(this)) return run(done);
    shared.reportOnExit();
    prepare(this);
    const runner = run((failures) => {
      const total = failures + loadFailures;
      [current, loadFailures] = [null, 0];
      if (done) done(total);
    });
    listen(runner);
    return runner;
  });
}

// Turns off fail-fast, and drops the tests that are not selected.
function prepare(mocha) {
  const { options } = mocha;
  options.bail = false;
  suitesUnder(mocha.suite).forEach((suite) => suite.bail(false));
  if (!shared.selection) return;
  options.failZero = false;
  keepTests(mocha.suite, (test) => !test.file || isSelected(test));
  if (options.parallel) {
    mocha.files = mocha.files.filter(shared.selectsFile);
    if (shared.selection.pattern && !options.grep) options.grep = new RegExp(shared.selection.pattern);
  }
}

const isSelected = (test) => shared.selectsFile(test.file) && shared.selectsTitles(test.file, titlesOf(test));
const suitesUnder = (suite) => [suite].concat(...(suite.suites || []).map(suitesUnder));

function keepTests(root, keeps) {
  for (const suite of suitesUnder(root)) suite.tests = suite.tests.filter(keeps);
}

function titlesOf(test) {
  if (test.titlePath && test.parent) return test.titlePath();
  return test.parent ? [...titlesOf(test.parent), test.title] : [test.title];
}

function listen(runner) {
  const results = new Map();
  const finished = new Set(); // by id, since a test that is retried is copied
  const failedHooks = [];
  function finish(test, outcome, error) {
    finished.add(idOf(test));
    const earlier = results.get(test);
    // A test can fail after it has passed, as when it calls `done` twice or leaks a global.
    if (!earlier) results.set(test, shared.record(fileOf(test), titlesOf(test), outcome, error));
    else if (outcome === "failed" && earlier.outcome !== "failed") shared.amend(earlier, outcome, error);
  }

  // Mocha silently drops the rest of a group whose hook has failed. Those tests fail with the hook's error.
  function failHook(hook, error) {
    const tests = [].concat(...suitesUnder(hook.parent || {}).map((suite) => suite.tests || []));
    const matchesGrep = (test) => !runner._grep || runner._grep.test(test.fullTitle()) !== !!runner._invert;
    const isSkipped = (test) => (test.isPending ? test.isPending() : test.pending);
    const dropped = tests.filter(
      (test) => !finished.has(idOf(test)) && !isSkipped(test) && matchesGrep(test),
    );
    const title = hook.title.replace(/ (?:for|in) ".*"$/s, "");
    const message = `${title}: ${shared.describeError(error)}`;
    dropped.forEach((test) => finish(test, "failed", message));
    if (!dropped.length)
      shared.record(fileOf(hook), [...titlesOf(hook).slice(0, -1), title], "failed", error);
  }

  runner.on("pass", (test) => finish(test, "passed"));
  runner.on("pending", (test) => test.type !== "hook" && finish(test, "skipped"));
  runner.on("fail", (test, error) => {
    if (test.type === "hook") failedHooks.push([test, error]);
    else finish(test, "failed", error);
  });
  runner.prependListener("end", () =>
    failedHooks.splice(0).forEach(([hook, error]) => failHook(hook, error)),
  );
}

const idOf = (test) => [fileOf(test), ...titlesOf(test)].join("\n");
const fileOf = (test) => test.file || (test.parent ? fileOf(test.parent) : undefined);

// Preloaded into each Node process of a test command, so it does not matter which scripts lie in between.
// It waits for the process to turn out to be a test runner, and then leaves its environment, so that the
// tests and the programs that they start do not get it. These files must also parse in Node 12.
"use strict";
const childProcess = require("child_process");
const Module = require("module");

const PERMISSION_MODEL = /(?:^|\s)--(?:experimental-)?permission\b/;
const IMPORTS_A_RUNNER = /(?:require\(|import|from)\s*["'](node:test|tape|tap|uvu)["']/;
const FINDS_TESTS = /readdir|glob|\brun\(/;

function install() {
  const shared = require("./node_shared.cjs");
  const runners = ["ava", "jasmine", "jest", "mocha", "tap", "tape", "test", "uvu"].map((name) =>
    require(`./node_${name}.cjs`),
  );
  const tell = (event, ...values) => runners.forEach((runner) => runner[event] && runner[event](...values));

  const unwrap = shared.wrap(Module.prototype, "load", function (load, filename) {
    const result = load(filename);
    if (filename.includes("/node_modules/")) tell("onLoad", filename, this);
    return result;
  });
  // Jest and Mocha load some of their parts later.
  shared.whenClaimed((runner) => ["jest", "mocha"].includes(runner) || unwrap());

  // Every asynchronous way to start a program ends here.
  shared.wrap(childProcess.ChildProcess.prototype, "spawn", function (spawn, options) {
    const afterwards = [];
    if (options.envPairs) {
      tell("onSpawn", options, (action) => afterwards.push(action));
      passOn(shared, options);
    }
    const result = spawn(options);
    afterwards.forEach((action) => action(this));
    return result;
  });

  if (shared.isProjectFile(shared.program)) watchScript(shared, tell);
  if (shared.selection && /\/node_modules\/(?:nyc|c8)\/bin\//.test(shared.program)) ignoreCoverage(shared);
  tell("onStart");
}

// Decides whether a new process gets the hook. A launcher such as cross-env may have replaced NODE_OPTIONS.
function passOn(shared, options) {
  const index = options.envPairs.findIndex((pair) => pair.startsWith("NODE_OPTIONS="));
  if (index < 0) return;
  const pair = options.envPairs[index];
  if (!pair.includes(__filename)) {
    if (!shared.claimedBy() && !isScript(shared)) options.envPairs[index] = `${pair} --require=${__filename}`;
  } else if (shared.claimedBy() || (isScript(shared) && PERMISSION_MODEL.test(options.args.join(" ")))) {
    const kept = shared.withoutHook(pair.slice("NODE_OPTIONS=".length));
    options.envPairs.splice(index, 1, ...(kept ? [`NODE_OPTIONS=${kept}`] : []));
  }
}

// A script of the project may itself be a test, unlike a package manager that the project keeps in `.yarn`.
const isScript = (shared) => shared.isProjectFile(shared.program) && !shared.program.includes("/.yarn/");

function watchScript(shared, tell) {
  // A process under the permission model could not read the hook.
  for (const name of ["spawnSync", "execFileSync", "execSync"]) {
    const unwrap = shared.wrap(childProcess, name, (run, ...values) => {
      const words = values.flat().filter((value) => typeof value === "string");
      if (!PERMISSION_MODEL.test(words.join(" "))) return run(...values);
      const options = values.find((value) => value && value.constructor === Object) || {};
      const env = { ...(options.env || process.env) };
      env.NODE_OPTIONS = shared.withoutHook(env.NODE_OPTIONS) || undefined;
      return run(...values.filter((value) => value !== options), { ...options, env });
    });
    shared.whenClaimed(unwrap);
  }
  watchTestFile(shared, tell);
}

// Handles a test file that Node runs directly.
function watchTestFile(shared, tell) {
  const source = shared.sourceOf(shared.program);
  const imported = IMPORTS_A_RUNNER.exec(source);
  if (!imported) return;
  const runner = imported[1];
  const isPlainTest =
    /^\s*(?:await )?(?:t\.|tap\.)?(?:test|it|describe|tape)\(/m.test(source) && !FINDS_TESTS.test(source);
  if (isPlainTest && !shared.needsFile(shared.program)) process.exit(0);
  // The file may fail before its runner has started.
  process.on("uncaughtExceptionMonitor", (error) => {
    if (shared.claimedBy() || process.listenerCount("uncaughtException")) return;
    shared.claim(runner);
    shared.recordLoadFailure(shared.program, error);
  });
  tell("onTestScript", runner);
}

// A few tests cannot meet the coverage thresholds of a whole suite, so only the tests' own status counts.
function ignoreCoverage(shared) {
  let status = 1;
  let tests = null; // the first process that it starts
  shared.wrap(childProcess.ChildProcess.prototype, "spawn", function (spawn, options) {
    if (!tests) {
      tests = this;
      tests.once("exit", (code) => (status = code === null ? 1 : code));
    }
    return spawn(options);
  });
  process.on("exit", () => tests && (process.exitCode = status));
}

if (require("worker_threads").isMainThread) install();
for (const file of Object.keys(require.cache)) {
  if (file.startsWith(`${__dirname}/`)) delete require.cache[file];
}

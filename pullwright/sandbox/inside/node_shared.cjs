// What the runners' parts of node_hook.cjs share: the selected tests, the report, and helpers for patching.
"use strict";
// Taken now, since tests may replace them.
const { appendFileSync, existsSync, readFileSync, realpathSync, writeFileSync } = require("fs");
const { basename, extname, join, relative, resolve } = require("path");
const { fileURLToPath } = require("url");
const { inspect } = require("util");
const { stringify } = JSON;

const WORKSPACE = "/workspace";
const HOOK_OPTION = `--require=${join(__dirname, "node_hook.cjs")}`;
const MAX_MESSAGE_CHARACTERS = 4000;

function orElse(action, fallback) {
  try {
    return action();
  } catch (error) {
    return fallback;
  }
}

// Replaces a method by one that gets the original as its first argument. Returns a function that undoes this.
function wrap(owner, name, replacement) {
  const original = owner[name];
  const isInherited = !Object.getOwnPropertyDescriptor(owner, name);
  function wrapper(...values) {
    return replacement.call(this, (...passed) => original.apply(this, passed), ...values);
  }
  Object.defineProperty(owner, name, { value: wrapper, writable: true, configurable: true });
  return () => {
    if (owner[name] !== wrapper) return; // another library has wrapped it since
    if (isInherited) delete owner[name];
    else owner[name] = original;
  };
}

// Files

const pathOf = (file) => (file.startsWith("file:") ? fileURLToPath(file) : resolve(file));
const sourceOf = (file) => orElse(() => readFileSync(file, "utf8"), "");
const isProjectFile = (file) => file.startsWith(`${WORKSPACE}/`) && !file.includes("/node_modules/");
const program = process.argv[1] ? orElse(() => realpathSync(process.argv[1]), resolve(process.argv[1])) : "";

// Returns the file whose top-level code made the call that a stack trace shows, even through a helper.
function definingFile(stack) {
  let found;
  for (const line of String(stack).split("\n")) {
    const frame = /(?:\(|at (?:async )?)((?:file:\/\/)?\/.*?|(?:node:|internal\/).*?):\d+:\d+\)?$/.exec(line);
    if (!frame) continue;
    const file = /^(?:file:|\/)/.test(frame[1]) ? pathOf(frame[1]) : "";
    if (isProjectFile(file)) found = file;
    else if (found) break;
  }
  return found;
}

// The selected tests

const selectionFile = join(__dirname, "node_selection.json");
const selection = existsSync(selectionFile) ? JSON.parse(readFileSync(selectionFile, "utf8")) : null;
const stemOf = (file) => basename(file, extname(file));

function selectsFile(file) {
  if (!selection || !selection.paths.length) return true;
  const path = pathOf(file);
  // The runner may be given what a TypeScript file was compiled to.
  const isCompiledFrom = (chosen) =>
    /tsx?$/.test(chosen) && /js$/.test(path) && stemOf(chosen) === stemOf(path);
  return selection.paths.some((chosen) => `${path}/`.startsWith(`${chosen}/`) || isCompiledFrom(chosen));
}

// Returns whether a file must be run: it is selected, or it imports one that is.
function needsFile(file) {
  if (selectsFile(file)) return true;
  const path = pathOf(file);
  const imports = sourceOf(path).match(/(?<=["'])\.\.?\/[^"'\n]*/g) || [];
  const withoutSuffix = (each) => each.replace(/\.[cm]?[jt]sx?$/, "");
  const chosen = selection.paths.map(withoutSuffix);
  return imports.some((each) => chosen.includes(withoutSuffix(resolve(path, "..", each))));
}

const selectsTitles = (file, titles) =>
  !selection || !selection.name || nameOf(file, titles).includes(selection.name);

// The report

const results = [];
const claimListeners = [];
let runnerName = null;
let unwritten = "";
let isExiting = false;

const withoutHook = (options) =>
  (options || "").split(` ${HOOK_OPTION}`).join("").replace(HOOK_OPTION, "").trim();

// Declares this process to be a runner. Returns false if it is another runner, whose tests use this one.
function claim(name) {
  if (runnerName) return runnerName === name;
  runnerName = name;
  const kept = withoutHook(process.env.NODE_OPTIONS);
  if (kept) process.env.NODE_OPTIONS = kept;
  else delete process.env.NODE_OPTIONS;
  claimListeners.forEach((listener) => listener(name));
  return true;
}

// Has the report written when the process exits, before a runner's own listener can cut that short.
function reportOnExit() {
  if (!process.listeners("exit").includes(writeReport)) process.prependListener("exit", writeReport);
}

function writeReport() {
  isExiting = true;
  const report = join(__dirname, `${runnerName.replace(":test", "")}-${process.pid}.json`);
  // Files finish in any order.
  const byFile = (left, right) => (left.file > right.file) - (left.file < right.file);
  orElse(() => writeFileSync(report, `[${results.slice().sort(byFile).map(toJson).join(",")}]`));
}

const toJson = (result) => stringify({ __proto__: null, ...result });
const fileName = (file) => (file ? relative(WORKSPACE, pathOf(file)) : "");
const nameOf = (file, titles) => [fileName(file), ...titles].filter(Boolean).join(" > ");

function describeError(error) {
  if (!error || typeof error !== "object") return error === undefined ? "" : String(error);
  const stack = typeof error.stack === "string" ? error.stack : "";
  const message = typeof error.message === "string" ? error.message : "";
  const text = stack.includes(message) ? stack : `${message}\n${stack}`;
  return (
    text
      .split("\n")
      .filter((line) => !line.includes(__dirname))
      .join("\n") || inspect(error)
  );
}

// Adds a result and returns it, so that `amend` can change it.
function record(file, titles, outcome, error, more) {
  const result = { name: nameOf(file, titles.map(String)), file: fileName(file) || null, ...more };
  results.push(result);
  reportOnExit();
  return amend(result, outcome, error);
}

function amend(result, outcome, error) {
  const message = outcome === "failed" ? orElse(() => describeError(error), "") : "";
  Object.assign(result, { outcome, message: message.slice(0, MAX_MESSAGE_CHARACTERS) });
  writeLive(result);
  if (isExiting) writeReport();
  return result;
}

// Writes a result at once, for the case that the run is cut short. While a test mocks the disk, it waits.
function writeLive(result) {
  unwritten += `${toJson(result)}\n`;
  orElse(() => {
    appendFileSync(join(__dirname, `live-${process.pid}.jsonl`), unwritten);
    unwritten = "";
  });
}

// Writes a result of a runner that makes its own report at the end.
function recordLive(file, titles, status, messages) {
  const outcome = ["passed", "failed"].includes(status) ? status : "skipped";
  const message = messages.join("\n").slice(0, MAX_MESSAGE_CHARACTERS);
  writeLive({ name: nameOf(file, titles.filter(Boolean)), file: fileName(file), outcome, message });
}

const recordLoadFailure = (file, error) => record(file, [], "failed", error, { at_load: true });

// In a narrowed run, keeps a runner from failing for low coverage, or for holding none of the chosen tests.
function passUnlessATestFailed() {
  if (!selection) return;
  process.on("exit", () => {
    if (results.every((result) => result.outcome !== "failed")) process.exitCode = 0;
  });
}

module.exports = {
  ...{ wrap, pathOf, sourceOf, isProjectFile, program, definingFile, describeError, withoutHook },
  ...{ selection, selectsFile, needsFile, selectsTitles, passUnlessATestFailed },
  ...{ claim, reportOnExit, record, amend, recordLive, recordLoadFailure },
  claimedBy: () => runnerName,
  whenClaimed: (listener) => claimListeners.push(listener),
};

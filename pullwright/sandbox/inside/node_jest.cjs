// Gives Jest and Vitest the arguments for a JSON report and for the selected tests.
"use strict";
const { basename, join } = require("path");
const shared = require("./node_shared.cjs");

const originalArguments = [...process.argv];

exports.onStart = () => {
  const program = process.argv[1] || "";
  const runner = runnerOf(program);
  if (!["jest", "vitest"].includes(runner) || !program.includes("node_modules")) return;
  shared.claim(runner);
  // Neither takes an option twice.
  removeOption(/^--outputFile(\.json)?(=|$)/, /./);
  // An old failure must not hide the tests after it.
  removeOption(runner === "jest" ? /^(--bail(=|$)|-b$)/ : /^--bail(=|$)/, /^\d+$/);
  const report = join(__dirname, `${runner}-${process.pid}.json`);
  if (runner === "jest") process.argv.push("--json", "--bail=0", `--outputFile=${report}`);
  else {
    process.argv.push("--reporter=default", "--reporter=json", `--outputFile.json=${report}`);
    // Early versions refuse `--bail`.
    const manifest = join(shared.program.replace("/vitest/dist/", "/vitest/"), "../package.json");
    const isEarly = /"version": "0\./.test(shared.sourceOf(manifest));
    if (!isEarly) process.argv.push("--bail=0", `--reporter=${join(__dirname, "node_vitest.mjs")}`);
  }
  if (shared.selection) narrow(runner, shared.selection);
};

exports.onLoad = (filename, module) => {
  if (shared.claimedBy() !== "jest") return;
  // Jest reads its arguments as soon as it has loaded. Tests that run in its process must not see ours.
  if (filename.endsWith("/jest-cli/build/index.js")) {
    setImmediate(() => process.argv.splice(0, Infinity, ...originalArguments));
  }
  // Its summary reporter hears of each finished file.
  if (!filename.endsWith("/@jest/reporters/build/index.js")) return;
  shared.wrap(module.exports.SummaryReporter.prototype, "onTestResult", (original, test, result, ...rest) => {
    for (const { ancestorTitles, title, status, failureMessages } of result.testResults) {
      shared.recordLive(result.testFilePath, [...ancestorTitles, title], status, failureMessages);
    }
    return original(test, result, ...rest);
  });
};

// A script may call a runner's entry point itself, so as to give Node options.
function runnerOf(program) {
  if (/react-scripts\/scripts\/test(\.js)?$/.test(program)) return "jest";
  if (/\/vitest\/dist\/cli[\w-]*\.m?js$/.test(program)) return "vitest";
  return basename(program).replace(/\.[cm]?js$/, "");
}

// Removes an option from the command line, and the word after it if that looks like its value.
function removeOption(option, value) {
  const { argv } = process;
  const index = argv.findIndex((word) => option.test(word));
  if (index >= 0) argv.splice(index, !argv[index].includes("=") && value.test(argv[index + 1] || "") ? 2 : 1);
}

function narrow(runner, { paths, pattern }) {
  // A few tests cannot meet the coverage thresholds of a whole suite.
  removeOption(/^--(coverage(\.enabled)?|collectCoverage|collect-coverage)(=|$)/, /^(true|false)$/);
  process.argv.push(runner === "jest" ? "--coverage=false" : "--coverage.enabled=false");
  // In a monorepo, most packages hold none of the paths.
  if (!process.argv.includes("--passWithNoTests")) process.argv.push("--passWithNoTests=true");
  // Jest takes paths as patterns.
  const literal = (path) => path.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  process.argv.push(...(runner === "jest" ? paths.map(literal) : paths));
  if (pattern) process.argv.push(`--testNamePattern=${pattern}`);
}

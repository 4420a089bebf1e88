// Reports and narrows Jasmine, with a reporter beside the project's own.
"use strict";
const shared = require("./node_shared.cjs");

exports.onLoad = (filename, module) => {
  if (!filename.endsWith("/jasmine/lib/jasmine.js")) return;
  const { prototype } = module.exports;
  // Before version 3.7 it loaded files synchronously.
  if (prototype.loadSpecs.constructor.name === "AsyncFunction")
    shared.wrap(prototype, "loadSpecs", loadSpecs);
};

// Loads one file at a time, which shows where each test is, and lets the others run if one fails.
async function loadSpecs(load) {
  if (shared.claimedBy() || !shared.claim("jasmine")) return load();
  shared.reportOnExit();
  const { env, specFiles } = this;
  const places = new Map(); // the file and titles of each test and group, by its id
  function place(nodes, file, above) {
    for (const node of nodes.filter((each) => !places.has(each.id))) {
      const titles = [...above, node.description];
      places.set(node.id, { file, titles });
      place(node.children || [], file, titles);
    }
  }
  for (const file of specFiles) {
    this.specFiles = [file];
    await load().catch((error) => {
      if (!shared.selectsFile(file)) return;
      shared.recordLoadFailure(file, error);
      console.error(error);
      process.on("exit", (code) => (process.exitCode = code || 1));
    });
    place(env.topSuite().children, file, []);
  }
  this.specFiles = specFiles;

  const isSelected = ({ file, titles }) => shared.selectsFile(file) && shared.selectsTitles(file, titles);
  const { specFilter } = env.configuration();
  env.configure({
    stopOnSpecFailure: false,
    specFilter: (spec) => specFilter(spec) && isSelected(places.get(spec.id)),
  });
  env.addReporter(makeReporter(places));
}

function makeReporter(places) {
  const failuresOf = (result) => result.failedExpectations.map(shared.describeError).join("\n");
  return {
    specDone(result) {
      if (result.status === "excluded") return;
      const { file, titles } = places.get(result.id);
      const outcome = ["passed", "failed"].includes(result.status) ? result.status : "skipped";
      shared.record(file, titles, outcome, failuresOf(result));
    },
    // A group fails by itself when one of its hooks does.
    suiteDone(result) {
      const { file, titles } = places.get(result.id);
      if (result.failedExpectations.length) shared.record(file, titles, "failed", failuresOf(result));
    },
    jasmineDone(result) {
      if (result.failedExpectations.length) shared.record(null, ["Jasmine"], "failed", failuresOf(result));
      shared.passUnlessATestFailed();
    },
  };
}

// A reporter for Vitest 3 and later that writes each result at once, for the case that the run is cut short.
import { createRequire } from "node:module";

const shared = createRequire("/")("/pullwright/reports/node_shared.cjs");

export default class LiveReporter {
  onTestCaseResult(test) {
    const { state, errors = [] } = test.result();
    const titles = [];
    for (let each = test; each.type !== "module"; each = each.parent) titles.unshift(each.name);
    shared.recordLive(test.module.moduleId, titles, state, errors.map(shared.describeError));
  }
}

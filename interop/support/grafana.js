// What Grafana would make of a dashboard. @grafana/schema is a set of TypeScript types.

import assert from "node:assert/strict";
import { symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import ts from "typescript";

import { inRepository, scratch } from "./programs.js";

const COLUMNS = 24;

const PRELUDE = `
  import type { Dashboard } from "@grafana/schema";
  import type * as stat from "@grafana/schema/dist/esm/raw/composable/stat/panelcfg/x/StatPanelCfg_types.gen";
  import type * as timeseries from "@grafana/schema/dist/esm/raw/composable/timeseries/panelcfg/x/TimeSeriesPanelCfg_types.gen";

  // In JSON an enum is its value, and Grafana fills in what is left out.
  type Json<T> = T extends string ? \`\${T}\` : T extends object ? { [K in keyof T]?: Json<T[K]> } : T;
`;

/** Unknown keys and wrong values, in the dashboards and in each panel's own options. */
export function schemaProblems(dashboards) {
  const claims = dashboards.map((dashboard) => [dashboard, "Dashboard"]);
  for (const { type, options, fieldConfig } of dashboards.flatMap(({ panels }) => panels)) {
    if (options) claims.push([options, `${type}.Options`]);
    if (fieldConfig?.defaults.custom) claims.push([fieldConfig.defaults.custom, `${type}.FieldConfig`]);
  }
  const checks = claims.map(([value, type]) => `(${JSON.stringify(value)}) satisfies Json<${type}>;`);

  const folder = scratch();
  const file = join(folder, "dashboard.mts");
  symlinkSync(inRepository("interop/node_modules"), join(folder, "node_modules"));
  writeFileSync(file, [PRELUDE, ...checks].join("\n"));
  const program = ts.createProgram([file], {
    strict: true,
    skipLibCheck: true,
    types: [],
    module: ts.ModuleKind.Preserve,
  });
  return ts.getPreEmitDiagnostics(program).map(({ messageText }) => ts.flattenDiagnosticMessageText(messageText, "\n"));
}

/** The cells of the grid that do not have exactly one panel, and those beside it that have any. */
export function layoutProblems({ panels }) {
  const places = panels.map(({ gridPos }) => gridPos);
  const problems = [];
  for (let row = 0; row < Math.max(...places.map(({ y, h }) => y + h)); row++) {
    for (let column = 0; column <= COLUMNS; column++) {
      const covering = places.filter(({ x, y, w, h }) => x <= column && column < x + w && y <= row && row < y + h);
      if (covering.length !== Number(column < COLUMNS)) problems.push(`${covering.length} panels at ${column}, ${row}`);
    }
  }
  return problems;
}

/** Fills in a query, with "All" for the variables that are not chosen. */
export function expand({ templating }, query, chosen) {
  const all = Object.fromEntries(templating.list.map(({ name, allValue }) => [name, allValue]));
  const values = { __rate_interval: "2m", __rate_interval_ms: 120_000, ...all, ...chosen };
  return query.replace(/\$(\w+)/g, (_, name) => values[name] ?? assert.fail(`no variable is named ${name}`));
}

// Checks a dashboard against @grafana/schema, which is a set of TypeScript types.

import { symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import ts from "typescript";

import { inRepository, scratch } from "./programs.js";

const PRELUDE = `
  import type { Dashboard } from "@grafana/schema";
  import type * as stat from "@grafana/schema/dist/esm/raw/composable/stat/panelcfg/x/StatPanelCfg_types.gen";
  import type * as timeseries from "@grafana/schema/dist/esm/raw/composable/timeseries/panelcfg/x/TimeSeriesPanelCfg_types.gen";

  // In JSON an enum is its value, and Grafana fills in what is left out.
  type Json<T> = T extends string ? \`\${T}\` : T extends object ? { [K in keyof T]?: Json<T[K]> } : T;
`;

/** Unknown keys and wrong values, in the dashboard and in each panel's own options. */
export function schemaProblems(dashboard) {
  const claims = [[dashboard, "Dashboard"]];
  for (const { type, options, fieldConfig } of dashboard.panels) {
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

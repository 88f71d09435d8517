// A real Prometheus, which scrapes and evaluates the alerts every second.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";

import { inRepository, Program, scratch } from "./programs.js";

export const PROMETHEUS = "127.0.0.1:9090";

export function startPrometheus(t, proxies) {
  const folder = scratch();
  const job = (name, targets) => ({ job_name: name, static_configs: [{ targets }] });
  const config = {
    global: { scrape_interval: "1s", evaluation_interval: "1s" },
    rule_files: [inRepository("dashboards/alerts.yml")],
    // Prometheus has process_* series of its own, which no panel may show.
    scrape_configs: [job("tollbridge", proxies), job("prometheus", [PROMETHEUS])],
  };
  writeFileSync(join(folder, "config.yml"), JSON.stringify(config));
  const flags = { "config.file": join(folder, "config.yml"), "storage.tsdb.path": folder, "web.listen-address": PROMETHEUS };
  const args = Object.entries(flags).map(([flag, value]) => `--${flag}=${value}`);
  return new Program(t, "prometheus", args).prints(/ready to receive web requests/);
}

export async function api(path, parameters) {
  const answer = await (await fetch(`http://${PROMETHEUS}/api/v1/${path}?${new URLSearchParams(parameters)}`)).json();
  assert.equal(answer.status, "success", answer.error);
  return answer.data;
}

/** The series that a query gives now, each with its `labels` and `value`. */
export async function query(text) {
  const { result } = await api("query", { query: text });
  return result.map(({ metric, value }) => ({ labels: metric, value: Number(value[1]) }));
}

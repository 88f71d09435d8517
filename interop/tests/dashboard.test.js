import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { schemaProblems } from "../support/grafana.js";
import { ask, connect, udpServer } from "../support/peers.js";
import { fixture, inRepository, Program, run, scratch, until } from "../support/programs.js";
import { ADMIN, scrape, startProxy } from "../support/proxy.js";

const PROMETHEUS = "127.0.0.1:9090";
const DOOMED_ADMIN = "127.0.0.1:9561";

const dashboard = JSON.parse(readFileSync(inRepository("dashboards/overview.json"), "utf8"));
const panels = dashboard.panels.filter(({ type }) => type !== "row");
const variables = dashboard.templating.list.filter(({ type }) => type === "query");

async function api(path, parameters) {
  const answer = await (await fetch(`http://${PROMETHEUS}/api/v1/${path}?${new URLSearchParams(parameters)}`)).json();
  assert.equal(answer.status, "success", answer.error);
  return answer.data;
}

/** Fills in a query as Grafana does, with "All" for the variables that are not chosen. */
function expand(query, chosen) {
  const all = Object.fromEntries(variables.map(({ name, allValue }) => [name, allValue]));
  const values = { __rate_interval: "2m", ...all, ...chosen };
  return query.replace(/\$(\w+)/g, (_, name) => values[name] ?? assert.fail(`no variable is named ${name}`));
}

/** A zero is no proof: several queries fall back on it when their series are missing. */
async function aboveZero(query, chosen) {
  const { result } = await api("query", { query: expand(query, chosen) });
  return result.filter(({ value }) => Number(value[1]) > 0);
}

function startPrometheus(t) {
  const folder = scratch();
  const job = (name, targets) => ({ job_name: name, static_configs: [{ targets }] });
  // Prometheus has process_* series of its own, which no panel may show.
  const jobs = [job("proxies", [ADMIN, DOOMED_ADMIN]), job("prometheus", [PROMETHEUS])];
  writeFileSync(join(folder, "config.yml"), JSON.stringify({ global: { scrape_interval: "1s" }, scrape_configs: jobs }));
  const flags = { "config.file": join(folder, "config.yml"), "storage.tsdb.path": folder, "web.listen-address": PROMETHEUS };
  const args = Object.entries(flags).map(([flag, value]) => `--${flag}=${value}`);
  return new Program(t, "prometheus", args).prints(/ready to receive web requests/);
}

/** One of everything that is charted: play, a drop, a script error, a refusal and a dead server. */
async function causeEvents(t) {
  const player = await connect(t, "ws://127.0.0.1:8348/game");
  for (const trouble of ["drop", "fail"]) player.send(Buffer.from(trouble));
  for (let i = 0; i < 500; i++) await ask(player, "move");
  player.close();
  await assert.rejects(connect(t, "ws://127.0.0.1:8348/game", { origin: "http://stranger.test" }), /403/);
  const stranded = await connect(t, "ws://127.0.0.1:8348/dead");
  stranded.send(Buffer.from("anyone?"), () => stranded.close());
}

test("the dashboard fits Grafana's schema", () => {
  assert.deepEqual(schemaProblems(dashboard), []);
  const misspelt = structuredClone(dashboard);
  misspelt.graphTooltp = 1;
  assert.match(schemaProblems(misspelt).join(), /graphTooltp/);
  misspelt.panels[0].options.colorMode = "loud";
  assert.match(schemaProblems(misspelt).join(), /loud/);
});

test("every panel has a description, a unit and the chosen data source", () => {
  for (const { title, description, fieldConfig, datasource } of panels) {
    assert.ok(description && fieldConfig.defaults.unit, title);
    assert.equal(datasource.uid, "${datasource}", title);
  }
});

test("the dashboard's queries return data from Prometheus", async (t) => {
  await udpServer(t, 7777);
  await startProxy(t, {
    game: { listen: "ws://127.0.0.1:8348/game", upstream: "udp://127.0.0.1:7777", scripts: [fixture("trouble.lua")] },
    dead: { listen: "ws://127.0.0.1:8348/dead", upstream: "udp://127.0.0.1:7778" },
  });
  const doomed = await startProxy(t, { spare: { listen: "udp://:0", upstream: "udp://127.0.0.1:7777" } }, DOOMED_ADMIN);
  await startPrometheus(t);
  await until("a scrape of both proxies", async () => (await aboveZero("tollbridge_build_info")).length === 2);
  await doomed.stop();
  await connect(t, "ws://127.0.0.1:8348/game");

  // A rate needs a counter that grows between two scrapes, and CPU time grows by whole seconds.
  const grown = `changes(process_cpu_seconds_total{instance="${ADMIN}"}[2m])
    and on (instance) changes(tollbridge_sessions_refused_total[2m]) >= 3`;
  await until("a few scrapes with events between them", async () => {
    await causeEvents(t);
    return (await aboveZero(grown)).length > 0;
  });

  for (const { title, targets } of panels) {
    await t.test(`panel: ${title}`, async () => {
      for (const { expr, legendFormat = "" } of targets) {
        const series = await aboveZero(expr);
        assert.ok(series.length > 0, `nothing above zero from ${expr}`);
        for (const [, label] of legendFormat.matchAll(/{{(\w+)}}/g)) {
          assert.ok(series.every(({ metric }) => label in metric), `the legend's ${label} is not in ${expr}`);
        }
        assert.deepEqual(await aboveZero(expr, { instance: PROMETHEUS }), [], `${expr} shows other instances`);
        if (/tollbridge_(?!build_info)/.test(expr)) {
          assert.deepEqual(await aboveZero(expr, { route: "unused" }), [], `${expr} shows other routes`);
        }
      }
    });
  }

  await t.test("the variables list the proxies and their routes", async () => {
    const choices = {};
    for (const { name, query } of variables) {
      const [, series, label] = /^label_values\((.+), (\w+)\)$/.exec(expand(query));
      choices[name] = await api(`label/${label}/values`, { "match[]": series });
    }
    assert.deepEqual(choices, { instance: [ADMIN, DOOMED_ADMIN], route: ["dead", "game", "spare"] });
  });

  await t.test("promtool finds no fault in /metrics", async () => {
    const [metrics, check] = [await scrape(), run("promtool", ["check", "metrics"])];
    check.child.stdin.end(metrics);
    assert.deepEqual(await check, { stdout: "", stderr: "" });
  });
});

import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { test } from "node:test";

import { expand, layoutProblems, schemaProblems } from "../support/grafana.js";
import { inRepository, Program, run, scratch, until } from "../support/programs.js";
import { api, PROMETHEUS, query, startPrometheus } from "../support/prometheus.js";
import { ADMIN, scrape } from "../support/proxy.js";
import { ban, ROUTE_NAMES, Scenario, startSpare } from "../support/scenario.js";

const [DOOMED_ADMIN, FLEET_ADMIN, REDIS_PORT] = ["127.0.0.1:9561", "127.0.0.1:9562", "6379"];

const read = (path) => readFileSync(inRepository(path), "utf8");
const captures = (text, pattern) => [...new Set([...text.matchAll(pattern)].map(([, found]) => found))].sort();

const files = readdirSync(inRepository("dashboards")).filter((name) => name.endsWith(".json"));
const dashboards = files.map((name) => JSON.parse(read(`dashboards/${name}`)));
const panels = dashboards.flatMap((dashboard) =>
  dashboard.panels.filter(({ type }) => type !== "row").map((panel) => ({ dashboard, ...panel })),
);
const targets = panels.flatMap((panel) => panel.targets.map((target) => ({ panel, ...target })));

const isOfStore = ({ expr }) => expr.includes("tollbridge_store_");
const isShare = ({ panel }) => panel.fieldConfig.defaults.unit === "percentunit";
const drawn = ({ panel, expr }, chosen) => query(expand(panel.dashboard, expr, chosen));
/** A zero is no proof: several queries fall back on it when their series are missing. */
const aboveZero = async (target, chosen) => (await drawn(target, chosen)).filter(({ value }) => value > 0);
const holds = async (text) => (await query(text)).length > 0;

/** Waits until each target has drawn something, and checks that against its legend and the variables. */
async function allDraw(wanted, meanwhile) {
  const waiting = new Set(wanted);
  const names = () => [...waiting].map(({ panel, refId }) => `${panel.title} (${refId})`).join(", ");
  const found = new Map();
  await until("the panels", async () => {
    await meanwhile?.();
    for (const target of waiting) {
      found.set(target, await aboveZero(target));
      if (found.get(target).length > 0) waiting.delete(target);
    }
    return waiting.size === 0;
  }).catch(({ cause }) => assert.fail(cause ?? `nothing above zero in ${names()}`));

  const byRoute = await api("label/__name__/values", { "match[]": '{route!=""}' });
  for (const [target, series] of found) {
    const { expr, legendFormat = "" } = target;
    for (const label of captures(legendFormat, /{{(\w+)}}/g)) {
      assert.ok(series.every(({ labels }) => label in labels), `the legend's ${label} is not in ${expr}`);
    }
    assert.deepEqual(await aboveZero(target, { instance: PROMETHEUS }), [], `${expr} shows other instances`);
    if (byRoute.some((name) => expr.includes(name))) {
      assert.deepEqual(await aboveZero(target, { route: "unused" }), [], `${expr} shows other routes`);
    }
  }
}

/** The selectors in the alerts that match no series. */
async function unmatchedSelectors() {
  const rules = (await api("rules")).groups.flatMap((group) => group.rules);
  assert.deepEqual(rules.filter(({ lastError }) => lastError), []);
  const selectors = captures(rules.map((rule) => rule.query).join(" "), /\b((?:up\b|(?:tollbridge|process)_\w+)(?:{.*?})?)/g);
  const matched = await Promise.all(selectors.map(holds));
  return selectors.filter((_, index) => !matched[index]).map((selector) => selector.split("{")[0]);
}

test("the dashboards fit Grafana's schema", () => {
  assert.deepEqual(files, ["links.json", "overview.json", "security.json"]);
  assert.deepEqual(schemaProblems(dashboards), []);
  const misspelt = { ...structuredClone(dashboards[0]), graphTooltp: 1 };
  misspelt.panels.at(-1).fieldConfig.defaults.custom = { drawStyle: "loud" };
  assert.match(schemaProblems([misspelt]).join(), /graphTooltp[^]*loud/);
});

test("panels fill the grid, with no overlap and no hole", () => {
  assert.deepEqual(dashboards.flatMap(layoutProblems), []);
  const moved = structuredClone(dashboards[0]);
  moved.panels[0].gridPos.x += 1;
  assert.match(layoutProblems(moved).join(), /0 panels at 0, 0.*2 panels/);
});

test("the dashboards link to each other, and keep the variables", () => {
  for (const { tags, links, templating } of dashboards) {
    assert.deepEqual(tags, ["tollbridge"]);
    assert.deepEqual(links, [{ type: "dashboards", tags, includeVars: true, keepTime: true }]);
    assert.deepEqual(templating, dashboards[0].templating);
  }
});

test("every panel has a description, a unit and the chosen data source", () => {
  for (const { title, description, fieldConfig, datasource } of panels) {
    assert.ok(description && fieldConfig.defaults.unit, title);
    assert.equal(datasource.uid, "${datasource}", title);
  }
});

test("every alert is explained, and has a case in which it fires and one in which it does not", async () => {
  const [rules, cases] = ["dashboards/alerts.yml", "dashboards/alerts_test.yml"];
  await run("promtool", ["check", "rules", "--lint-fatal", inRepository(rules)]);
  await run("promtool", ["test", "rules", inRepository(cases)]);
  const alerts = captures(read(rules), /- alert: (\w+)/g);
  assert.deepEqual(captures(read(cases), /alertname="(\w+)".*\s+exp_samples: \[{/g), alerts);
  assert.deepEqual(captures(read(cases), /alertname="(\w+)".*exp_samples: \[]/g), alerts);
  assert.deepEqual(captures(read("docs/reference/metrics.md"), /^\| `(Tollbridge\w+)`/gm), alerts);
  for (const rule of read(rules).split("- alert: ").slice(1)) {
    assert.match(rule, /severity: (warning|critical)[^]*summary: [^]*description: /);
  }
});

test("Prometheus scrapes a scenario", async (t) => {
  const scenario = new Scenario(t);
  await scenario.start();
  await scenario.refused("token?token=older-than-prometheus");
  const doomed = await startSpare(t, DOOMED_ADMIN);
  await startPrometheus(t, [ADMIN, DOOMED_ADMIN, FLEET_ADMIN]);
  await until("two scrapes of both proxies", () => holds("count(count_over_time(tollbridge_build_info[1m]) > 1) == 2"));

  await t.test("a panel has a figure before anything has happened, or says why not", async () => {
    for (const target of targets) {
      const series = await drawn(target);
      assert.ok(series.every(({ value }) => Number.isFinite(value)), target.expr);
      assert.ok(!isOfStore(target) || series.length === 0, target.expr);
      const others = await Promise.all(targets.filter(({ panel }) => panel === target.panel).map((it) => drawn(it)));
      assert.ok(others.flat().length > 0 || target.panel.fieldConfig.defaults.noValue, target.panel.title);
    }
  });

  await t.test("the alerts' series are there before the first event, but for drops and Redis", async () => {
    assert.deepEqual(await unmatchedSelectors(), ["tollbridge_dropped_packets_total", "tollbridge_store_up"]);
  });

  await t.test("the first event of each kind shows in its panels", async () => {
    await doomed.stop();
    await scenario.hostBehindNat();
    await scenario.causeTrouble();
    await allDraw(targets.filter((it) => !isOfStore(it) && !isShare(it)), () => scenario.play());
  });

  await t.test("plain increase() sees a lone event, even a script's or one from before the first scrape", async () => {
    const lone = ['dropped_packets_total{route="scripted"}', 'sessions_refused_total{reason="token_unknown"}', "answered_packets_total"];
    for (const series of lone) {
      const rises = await query(`increase(tollbridge_${series}[5m])`);
      assert.ok(rises.length > 0 && rises.every(({ value }) => value >= 1), `${series}: ${JSON.stringify(rises)}`);
    }
    const [{ value }] = await drawn(targets.find(({ panel }) => panel.title === "Bad credentials, 5 min"));
    // increase() extrapolates a little.
    assert.equal(Math.floor(value), 2);
  });

  await t.test("one event is enough for the alerts on rare ones", async () => {
    const rare = 'ALERTS{alertstate="firing", alertname=~"Tollbridge(Full|ScriptErrors|CaptureLosing|AccessLogLosing)"}';
    await until("four alerts", () => holds(`count(${rare}) == 4`));
  });

  await t.test("the alerts on servers start for a route that has lost them, and not for one that sleeps", async () => {
    const started = 'ALERTS{alertname=~"Tollbridge(ServerDown|NoServerUp|ServerListFailed)"}';
    await until("three alerts", () => holds(`count(${started}) >= 3`));
    assert.ok(await holds('tollbridge_server_up{route="asleep"} == 0'));
    assert.deepEqual((await query(started)).map(({ labels }) => labels.route), Array(3).fill("checked"));
  });

  await t.test("shares show as play goes on", async () => {
    await scenario.dropAnother();
    await allDraw(targets.filter(isShare), () => scenario.play());
  });

  await t.test("the store's panels show Redis at work, and then gone", async () => {
    const redis = new Program(t, "redis-server", ["--bind", "127.0.0.1", "--port", REDIS_PORT, "--dir", scratch()]);
    await redis.prints(/Ready to accept connections/);
    await startSpare(t, FLEET_ADMIN, { store: `redis://127.0.0.1:${REDIS_PORT}` });
    const atWork = ({ panel, legendFormat }) => legendFormat === "in sync" || panel.title === "Sync time";
    await allDraw(targets.filter(atWork));
    await redis.stop();
    await ban(FLEET_ADMIN);
    await allDraw(targets.filter((it) => isOfStore(it) && !atWork(it)));
  });

  await t.test("every alert reads real series", async () => assert.deepEqual(await unmatchedSelectors(), []));

  await t.test("the variables list the proxies and their routes", async () => {
    const choices = {};
    for (const variable of dashboards[0].templating.list.filter(({ type }) => type === "query")) {
      const [, series, label] = /^label_values\((.+), (\w+)\)$/.exec(expand(dashboards[0], variable.query));
      choices[variable.name] = await api(`label/${label}/values`, { "match[]": series });
    }
    assert.deepEqual(choices, { instance: [ADMIN, DOOMED_ADMIN, FLEET_ADMIN], route: [...ROUTE_NAMES, "spare"].sort() });
  });

  await t.test("the manual has every metric, with its labels", async () => {
    const shown = {};
    for (const { __name__, ...labels } of await api("series", { "match[]": '{__name__=~"tollbridge_.+"}' })) {
      const own = Object.keys(labels).filter((label) => !["job", "instance", "le"].includes(label));
      shown[__name__.replace(/^tollbridge_|_(bucket|sum|count)$/g, "")] = own.sort();
    }
    const documented = {};
    for (const [, names, labels] of read("docs/reference/metrics.md").matchAll(/^\| (`[a-z_]+`.*?) \|(.*?)\|/gm)) {
      for (const name of captures(names, /`(\w+)`/g)) documented[name] = captures(labels, /`(\w+)`/g);
    }
    delete documented.tollbridge_;
    assert.deepEqual(documented, shown);

    // A family with no series yet is not in /metrics, so the source says whether the scenario has missed one.
    const files = readdirSync(inRepository("src/metrics")).map((name) => `src/metrics/${name}`);
    const source = [...files, "src/admin/server_metrics.rs"].map((file) => read(file));
    const declaration = /\(\s*"(?:tollbridge_)?([a-z_]+)",\s*(?:"[A-Z\d]|\w*help\b)/g;
    const declared = source.flatMap((text) => captures(text, declaration));
    assert.deepEqual(declared.sort(), Object.keys(shown).sort());
  });

  await t.test("promtool finds no fault in /metrics", async () => {
    for (const admin of [ADMIN, FLEET_ADMIN]) {
      const [metrics, check] = [await scrape(admin), run("promtool", ["check", "metrics"])];
      check.child.stdin.end(metrics);
      assert.deepEqual(await check, { stdout: "", stderr: "" });
    }
  });
});

import assert from "node:assert/strict";
import { existsSync, readFileSync, renameSync, symlinkSync, writeFileSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import { test } from "node:test";

import { ask, connect, udpServer } from "../support/peers.js";
import { inRepository, Program, run, scratch, until } from "../support/programs.js";
import { metric } from "../support/proxy.js";

const COMPOSE = inRepository("deploy/compose/compose.yaml");
const UNIT = inRepository("deploy/systemd/tollbridge.service");

/** The documents of a YAML text. */
async function documents(text) {
  const convert = "import json, sys, yaml; json.dump(list(yaml.safe_load_all(sys.argv[1])), sys.stdout)";
  return JSON.parse((await run("/usr/bin/python3", ["-c", convert, text])).stdout);
}
const readYaml = async (path) => (await documents(readFileSync(path, "utf8")))[0];

test("Compose", async (t) => {
  const { services } = await readYaml(COMPOSE);
  const mounts = (service) => (services[service].volumes ?? []).map((volume) => volume.split(":"));
  /** The host's file that a service sees at `path`. */
  const mounted = (service, path) => {
    const [source, target] = mounts(service).find(([, target]) => `${path}/`.startsWith(`${target}/`));
    return resolve(dirname(COMPOSE), source) + path.slice(target.length);
  };
  const inner = (service) => services[service].ports.map((port) => `${service}:${port.split(":")[2]}`);

  await t.test("docker-compose accepts it, its mounts exist, and it publishes on loopback alone", async () => {
    await run("docker-compose", ["--file", COMPOSE, "config", "--quiet"]);
    assert.ok(existsSync(resolve(dirname(COMPOSE), services.tollbridge.build, "Dockerfile")));
    assert.equal(services.tollbridge.pull_policy, "build");
    for (const [name, { ports }] of Object.entries(services)) {
      for (const [, target] of mounts(name)) assert.ok(existsSync(mounted(name, target)), target);
      for (const port of ports) assert.match(port, /^127\.0\.0\.1:/);
    }
  });

  await t.test("Prometheus scrapes the proxy, and finds the alert rules", async () => {
    const config = mounted("prometheus", "/etc/prometheus/prometheus.yml");
    assert.match((await run("promtool", ["check", "config", config])).stdout, /SUCCESS: [1-9]\d* rules found/);
    const { rule_files: [rules], scrape_configs: [job] } = await readYaml(config);
    assert.equal(mounted("prometheus", resolve("/etc/prometheus", rules)), inRepository("dashboards/alerts.yml"));
    assert.equal(job.job_name, "tollbridge");
    assert.ok(inner("tollbridge").includes(job.static_configs[0].targets[0]));
  });

  await t.test("Grafana is given Prometheus and the dashboards, and opens on the overview", async () => {
    const provided = (kind) => readYaml(mounted("grafana", `/etc/grafana/provisioning/${kind}/tollbridge.yml`));
    const [{ url, isDefault }] = (await provided("datasources")).datasources;
    assert.deepEqual([url, isDefault], [`http://${inner("prometheus")}`, true]);
    const [{ options }] = (await provided("dashboards")).providers;
    assert.equal(mounted("grafana", options.path), inRepository("dashboards"));
    const home = services.grafana.environment.GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH;
    assert.equal(mounted("grafana", home), inRepository("dashboards/overview.json"));
  });
});

/** Writes a ConfigMap's files as the kubelet does: in a new folder, to which one link is swapped. */
function project(folder, files) {
  const version = scratch();
  for (const [name, text] of Object.entries(files)) {
    writeFileSync(join(version, name), text);
    if (!existsSync(join(folder, name))) symlinkSync(join("..data", name), join(folder, name));
  }
  symlinkSync(version, join(folder, "..data_tmp"));
  renameSync(join(folder, "..data_tmp"), join(folder, "..data"));
}

test("Kubernetes", async (t) => {
  const objects = await documents((await run("kubectl", ["kustomize", inRepository("deploy/kubernetes")])).stdout);
  const find = (kind, name = "tollbridge") => objects.find((it) => it.kind === kind && it.metadata.name === name);
  const { metadata: { labels }, spec: pod } = find("Deployment").spec.template;
  const [container] = pod.containers;
  const port = (name) => container.ports.find((port) => port.name === name).containerPort;
  const volume = pod.volumes.find(({ configMap }) => configMap);
  const files = find("ConfigMap", volume.configMap.name).data;
  const mount = container.volumeMounts.find(({ name }) => name === volume.name);

  const folder = scratch();
  project(folder, files);
  const variables = container.env.map(({ name, value }) => [name, value?.replace(mount.mountPath, folder) ?? "sesame"]);
  const env = { ...Object.fromEntries(variables), RUST_LOG: "info" };
  const configName = basename(env.TOLLBRIDGE_CONFIG);

  await t.test("its objects select each other, and the admin port is not public", async () => {
    const selects = (selector, labels) => Object.entries(selector).every(([key, value]) => labels[key] === value);
    const [open, admin] = [find("Service"), find("Service", "tollbridge-admin")];
    const monitor = find("ServiceMonitor").spec;
    for (const service of [open, admin]) assert.ok(selects(service.spec.selector, labels));
    assert.ok(selects(find("PodDisruptionBudget").spec.selector.matchLabels, labels));
    assert.deepEqual([open, admin].map((it) => selects(monitor.selector.matchLabels, it.metadata.labels)), [false, true]);
    assert.deepEqual([open, admin].map((it) => it.spec.ports.map((it) => port(it.targetPort))), [[8348, 7777], [9560]]);
    assert.equal(open.spec.sessionAffinity, "ClientIP");
    assert.equal(monitor.endpoints[0].port, admin.spec.ports[0].name);
    assert.equal(admin.metadata.labels[monitor.jobLabel], "tollbridge");
    const { stdout } = await run(process.env.TOLLBRIDGE, ["--version"]);
    assert.equal(container.image, stdout.trim().replace(" ", ":"));
  });

  await t.test("its config is valid, and drains within the grace period", async () => {
    const { stdout } = await run(process.env.TOLLBRIDGE, ["check"], { env });
    assert.match(stdout, /is valid/);
    const [{ drain_delay, drain }] = await documents(files[configName]);
    const [delay, wait] = [drain_delay, drain].map((text) => Number(/^(\d+)s$/.exec(text)[1]));
    assert.ok(delay + wait + 5 <= pod.terminationGracePeriodSeconds);
  });

  await t.test("it runs, answers its probes, reloads, and passes the probes that keep its UDP flows while it drains", async (t) => {
    // The game's port is also the proxy's, on every address, so the game gets another.
    await udpServer(t, 7778);
    const withGame = (text) => ({ ...files, [configName]: text.replace("}:7777", "}:7778") });
    project(folder, withGame(files[configName]));
    const proxy = new Program(t, process.env.TOLLBRIDGE, container.args, { ...env, GAME_HOST: "127.0.0.1" });
    await proxy.prints(/"message":"ready"/);
    const status = async ({ path, port: name }, headers) =>
      (await fetch(`http://127.0.0.2:${port(name)}${path}`, { headers })).status;
    const probes = () => Promise.all([container.readinessProbe, container.livenessProbe].map((it) => status(it.httpGet)));
    assert.deepEqual([await status(container.startupProbe.httpGet), ...(await probes())], [200, 200, 200]);
    const api = { path: "/api/v1/routes", port: "admin" };
    assert.deepEqual([await status(api), await status(api, { Authorization: "Bearer sesame" })], [401, 200]);

    const player = await connect(t, `ws://127.0.0.2:${port("ws")}/`);
    assert.equal(mount.subPath, undefined);
    project(folder, withGame(files[configName].replace("200", "100")));
    await until("a reload", () => metric("reloads_total", { result: "success" }));

    const stopped = proxy.stop();
    await until("the drain", async () => (await status({ path: "/readyz", port: "admin" })) === 503);
    assert.deepEqual(await probes(), [200, 200]);
    assert.equal(await ask(player, "hello"), "hello");
    await Promise.all([stopped, proxy.stop()]);
    assert.equal(await proxy.exited, 0);
  });
});

test("systemd accepts the unit, and finds it hardened", async (t) => {
  // It wants the binary to be where the unit says.
  const unit = join(scratch(), basename(UNIT));
  writeFileSync(unit, readFileSync(UNIT, "utf8").replaceAll("/usr/local/bin/tollbridge", process.env.TOLLBRIDGE));
  // An unknown key or value is only a warning.
  const { stderr } = await run("systemd-analyze", ["verify", "--man=false", unit]);
  assert.doesNotMatch(stderr, /tollbridge\.service/);
  const { stdout } = await run("systemd-analyze", ["security", "--offline=true", "--threshold=20", UNIT]);
  t.diagnostic(/Overall exposure.*\d/.exec(stdout)[0]);
});

test("actionlint accepts the workflow", () => run("actionlint", [inRepository(".github/workflows/ci.yml")]));

test("no action in the workflow runs on Node 20, which GitHub's runners have retired", async () => {
  const firstOnNode24 = {
    "actions/checkout": 5,
    "actions/setup-node": 5,
    "actions/upload-artifact": 6,
    "actions/download-artifact": 7,
    "mamba-org/setup-micromamba": 3,
  };
  const { jobs } = await readYaml(inRepository(".github/workflows/ci.yml"));
  for (const { uses } of Object.values(jobs).flatMap(({ steps }) => steps.filter((step) => step.uses))) {
    const [action, major] = uses.split("@v");
    assert.ok(Number(major) >= firstOnNode24[action], uses);
  }
});

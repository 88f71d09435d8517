import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { test } from "node:test";

import { BROWSERS, openPage, startChromium } from "../support/browser.js";
import { certificate, compile, game, html, site, TAG } from "../support/games.js";
import { udpServer } from "../support/peers.js";
import { fixture, inRepository, Program, until } from "../support/programs.js";
import { ADMIN, scrape, sessions, startCommand, total } from "../support/proxy.js";

const snippets = (guide, language) =>
  [...readFileSync(inRepository(`docs/guides/${guide}.md`), "utf8").matchAll(new RegExp(`\`\`\`${language}\n(.*?)\n\`\`\``, "gs"))].map(([, text]) => text);
const snippet = (language) => snippets("front-end", language)[0];

const nginxConfig = (http) => `daemon off; master_process off; pid nginx.pid; events {}
  http {
    access_log off;
    ${["client_body", "fastcgi", "proxy", "scgi", "uwsgi"].map((kind) => `${kind}_temp_path ${kind};`).join(" ")}
    ${http}
  }`;

// The player comes from ::1 and the front end from 127.0.0.1, which tells them apart.
const SITE = "https://[::1]:8443";

/** Each has the least config that will hold the guide's snippet. */
const FRONT_ENDS = {
  nginx: {
    config: ({ cert, key }) => nginxConfig(`server { listen [::1]:8443 ssl; ssl_certificate ${cert}; ssl_certificate_key ${key}; ${snippet("nginx")} }`),
    args: (folder, config) => ["-p", folder, "-c", config, "-e", "stderr"],
  },
  apache2: {
    config: ({ cert, key }) =>
      [
        ...["mpm_event", "authz_core", "ssl", "proxy", "proxy_http"].map((name) => `LoadModule ${name}_module /usr/lib/apache2/modules/mod_${name}.so`),
        ...["ServerName localhost", "Listen [::1]:8443", "User nobody", "Group nogroup", "PidFile pid", "DefaultRuntimeDir .", "ErrorLog errors"],
        ...["SSLEngine on", `SSLCertificateFile ${cert}`, `SSLCertificateKeyFile ${key}`],
        snippet("apache"),
      ].join("\n"),
    args: (folder, config) => ["-X", "-d", folder, "-f", config],
  },
  caddy: {
    config: ({ cert, key }) => `{\nadmin off\nauto_https off\ngrace_period 1s\n}\n:8443 {\ntls ${cert} ${key}\n${snippet("caddyfile")}\n}\n`,
    args: (_, config) => ["run", "--adapter", "caddyfile", "--config", config],
  },
};

test("an HTTPS page plays behind a front end, as the porting guide has it", async (t) => {
  assert.equal(snippet("apache"), 'ProxyPass "/mysocket/" "ws://localhost:8348/"');
  const [build, tls] = await Promise.all([compile("player", fixture("player.c")), certificate()]);
  const browsers = await Promise.all(Object.entries(BROWSERS).map(async ([name, start]) => [name, await start(t)]));
  const web = site({ ...build, "index.html": html(snippet("html"), game("player", "127.0.0.1", 27960)) });
  const command = snippet("sh").replace("https://example.org", SITE).split(/[\s\\]+/).slice(1);
  await udpServer(t, 27960);

  for (const [program, { config, args }, name, browser] of Object.entries(FRONT_ENDS).flatMap((end) => browsers.map((it) => [...end, ...it]))) {
    await t.test(`${program}, from ${name}`, async (t) => {
      await startCommand(t, [...command, "--web", web, "--admin", ADMIN]);
      const { page, lines, errors } = await openPage(t, browser, { ignoreHTTPSErrors: true });
      const folder = site({ config: config(tls) });
      const frontEnd = new Program(t, program, args(folder, join(folder, "config")), { XDG_CONFIG_HOME: folder, XDG_DATA_HOME: folder });
      const isListening = (probe = connect(8443, "::1")) => once(probe, "connect").finally(() => probe.destroy());
      await until(`${program} to listen`, isListening).catch(() => assert.fail(frontEnd.output));

      await page.goto(`${SITE}/mysocket/`);
      await until("answers", () => lines.length + errors.length >= 3);
      assert.deepEqual([lines[0], errors], ["answers 10", []]);
      const [session, ...others] = await until("the session to be listed", async () => (await sessions()).length && sessions());
      assert.match(session.client, /^\[::1\]:/);
      assert.deepEqual(others, []);
    });
  }
});

test("nginx keeps each room on one of two proxies, as the LAN party guide has it", async (t) => {
  const last = (language) => snippets("lan-party", language).at(-1);
  const [web, admins] = [site({ "index.html": html(TAG, last("html")) }), [ADMIN, "127.0.0.1:9561"]];
  const commands = last("sh").replaceAll("--web site", `--web ${web}`).split("\n");
  await Promise.all(commands.map((command, i) => startCommand(t, [...command.split(" ").slice(1), "--admin", admins[i]])));
  const folder = site({ config: nginxConfig(last("nginx")) });
  new Program(t, "nginx", FRONT_ENDS.nginx.args(folder, join(folder, "config")));
  await until("nginx", async () => (await fetch("http://127.0.0.1:8080/")).ok);

  const browser = await startChromium(t);
  const pages = [(await openPage(t, browser)).page, (await openPage(t, browser)).page];
  // The rooms are fixed, so that they always fall on both proxies.
  for (const digit of "1234") {
    await pages[0].goto(`http://127.0.0.1:8080/?${digit}#room=${digit.repeat(32)}`);
    await pages[1].goto(await pages[0].textContent("#link"));
    for (const page of pages) await page.getByText("2 in the room").waitFor();
  }
  for (const admin of admins) assert.ok(total(await scrape(admin), "sessions_total") >= 2);
});

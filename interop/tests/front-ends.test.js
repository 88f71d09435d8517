import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { test } from "node:test";

import { BROWSERS, openPage } from "../support/browser.js";
import { certificate, compile, game, html, site } from "../support/games.js";
import { udpServer } from "../support/peers.js";
import { fixture, inRepository, Program, until } from "../support/programs.js";
import { ADMIN, sessions, startCommand } from "../support/proxy.js";

const GUIDE = readFileSync(inRepository("docs/guides/front-end.md"), "utf8");
const snippet = (language) => new RegExp(`\`\`\`${language}\n(.*?)\n\`\`\``, "s").exec(GUIDE)[1];

// The player comes from ::1 and the front end from 127.0.0.1, which tells them apart.
const SITE = "https://[::1]:8443";

/** Each has the least config that will hold the guide's snippet. */
const FRONT_ENDS = {
  nginx: {
    config: ({ cert, key }) => `daemon off; master_process off; pid nginx.pid; events {}
      http {
        access_log off;
        ${["client_body", "fastcgi", "proxy", "scgi", "uwsgi"].map((kind) => `${kind}_temp_path ${kind};`).join(" ")}
        server { listen [::1]:8443 ssl; ssl_certificate ${cert}; ssl_certificate_key ${key}; ${snippet("nginx")} }
      }`,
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

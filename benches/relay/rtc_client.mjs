// Gives each UDP client a WebRTC connection to a proxy, so that a load that speaks UDP can measure one.
//
//   node rtc_client.mjs PORT ws://HOST:PORT    (after `npm ci` in interop/)
import { createSocket } from "node:dgram";

import { openByWebRtc } from "../../interop/support/datachannel.js";

const [port, url] = process.argv.slice(2);
const [socket, connections] = [createSocket({ type: "udp4", recvBufferSize: 4 << 20 }), new Map()];

socket.on("message", async (data, from) => {
  if (!connections.has(from.port)) connections.set(from.port, openByWebRtc(url, (reply) => socket.send(reply, from.port, from.address)));
  (await connections.get(from.port)).send(data);
});
socket.bind(Number(port), "127.0.0.1");

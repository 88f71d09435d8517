// A client with no script tag, on libdatachannel. It follows docs/reference/wire-format.md.

import { on, once } from "node:events";
import { PeerConnection } from "node-datachannel";
import WebSocket from "ws";

const [DATA, OPEN, OPENED, HELLO, BYE, PING, OFFER, ATTACH, SELECT, SDP] = [0, 1, 2, 5, 6, 7, 10, 11, 12, 19];
const [SOCKET, SERIAL] = [1, Buffer.of(0, 0, 0, 1)];
const ATTACH_MS = 200;

const frame = (type, number, ...body) => Buffer.concat([Buffer.of(type, number >> 8, number), ...body.map((part) => Buffer.from(part))]);

/**
 * Opens a datagram socket to a route's server, and moves it to WebRTC. Rejects with the proxy's reason if that refuses.
 * `editOffer` may change the offer on its way.
 */
export async function openByWebRtc(url, onDatagram, { editOffer = (sdp) => sdp } = {}) {
  const socket = new WebSocket(`${url}${url.includes("?") ? "&" : "?"}tollbridge=2`);
  let connection;
  const close = () => (connection?.close(), socket.terminate());
  const frames = on(socket, "message", { signal: AbortSignal.timeout(60_000) });
  const next = async (type) => {
    for (;;) {
      const [message] = (await frames.next()).value;
      if (message[0] === BYE) throw new Error(String(message.subarray(3)));
      if (message[0] === type) return message.subarray(3);
    }
  };

  /** Makes an offer from a new connection, and gives its channel once the proxy has taken the token on it. */
  const attach = async (number, token) => {
    connection?.close();
    connection = new PeerConnection("", { iceServers: [] });
    const offer = new Promise((resolve) => connection.onLocalDescription(resolve));
    const channel = connection.createDataChannel("", { negotiated: true, id: 0, unordered: true, maxRetransmits: 0 });
    socket.send(frame(SDP, number, JSON.stringify({ sdp: editOffer(await offer), host: new URL(url).hostname })));
    const { sdp, error } = JSON.parse(await next(SDP));
    if (error) throw new Error(error);

    let attaching;
    await new Promise((resolve, reject) => {
      const sendToken = () => channel.isOpen() && channel.sendMessageBinary(frame(ATTACH, 0, SERIAL, token));
      attaching = setInterval(sendToken, ATTACH_MS);
      channel.onOpen(sendToken);
      channel.onMessage((message) => (message[0] === PING ? resolve() : message[0] === DATA && onDatagram(Buffer.from(message).subarray(3))));
      connection.onStateChange((state) => ["failed", "closed", "disconnected"].includes(state) && reject(new Error(`the connection is ${state}`, { cause: state })));
      connection.setRemoteDescription(sdp, "answer");
    }).finally(() => clearInterval(attaching));
    return channel;
  };

  try {
    await once(socket, "open");
    socket.send(frame(HELLO, 0, SERIAL));
    socket.send(frame(OPEN, SOCKET, [0, 0, 0, 1], "server"));
    const { token } = JSON.parse(await next(OFFER));
    await next(OPENED);
    // libdatachannel 0.24 fails a handshake if it reads the ClientHello before it has set its own MTU, which is rare.
    // A page makes another offer after a failure too.
    const channel = await attach(1, token).catch((error) => (error.cause === "failed" ? attach(2, token) : Promise.reject(error)));
    await frames.return();
    socket.send(frame(SELECT, 0, SERIAL));
    return { close, isOpen: () => channel.isOpen(), send: (data) => channel.isOpen() && channel.sendMessageBinary(frame(DATA, SOCKET, data)) };
  } catch (error) {
    close();
    throw error;
  }
}

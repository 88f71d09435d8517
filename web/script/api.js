// `tollbridge`, the API for games that are written in JavaScript.

import { CLOSED_HERE, copyOf, explanationOf, guarded, isPort, labelOf } from "./common.js";
import { Socket } from "./sockets.js";
import { checkedTransports } from "./tag.js";
/** @import { Mux } from "./mux.js" */
/** @import { Binding } from "./ports.js" */
/** @import { Room } from "./room.js" */

/** @param {Mux} mux @param {Room} [room] @returns {Tollbridge} */
export function makeApi(mux, room) {
  return {
    get transport() {
      return mux.transport;
    },
    get transports() {
      return mux.transports;
    },
    set transports(names) {
      mux.transports = checkedTransports(names);
    },
    lan: room ? makeLan(room) : null,
    open(host, port, options) {
      const [to, bind] = [endpoint({ host, port }), options?.bind];
      if (bind !== undefined && !room) throw new TypeError("tollbridge: only a `lan` route lets a page bind a port");
      return room ? openInRoom(room, to, bind === undefined || bind === 0 ? 0 : checkedPort(bind)) : openToServer(mux, to);
    },
  };
}

/** @param {Mux} mux @param {TollbridgeAddress} server */
function openToServer(mux, server) {
  const socket = new Socket(mux, server.host, server.port, "datagrams", {
    opened() {},
    received: (data) => handle.onmessage?.(data, server),
    bounced: (why) => handle.onerror?.(labelOf(why), explanationOf(why)),
    closed: (why, ban) => reportClose(handle, why, ban),
  });
  /** @type {TollbridgeSocket} */
  const handle = {
    port: null,
    send(data, to) {
      const isElsewhere = typeof to === "object" && to !== null && (to.host !== server.host || to.port !== server.port);
      if (isElsewhere) throw new TypeError("tollbridge: only on a `lan` route can one socket send to several addresses");
      socket.send(copyOf(data));
    },
    close: () => socket.close(),
    onmessage: null,
    onerror: null,
    onclose: null,
  };
  return handle;
}

/** The socket stays open while the page is out of the room, as it does when a cable is pulled. @param {Room} room @param {TollbridgeAddress} usual @param {number} port */
function openInRoom(room, usual, port) {
  let isOpen = true;
  /** @type {Binding} */
  const binding = {
    protocol: "udp",
    port,
    // The page's own datagrams would otherwise arrive inside `send`.
    received: (data, from) => queueMicrotask(() => isOpen && handle.onmessage?.(data.slice(), from)),
  };
  const refusal = room.ports.bind(binding);
  if (refusal) throw new Error(`tollbridge: ${refusal === "EADDRINUSE" ? `port ${port} is bound already` : "too many ports are bound"}`);
  /** @type {TollbridgeSocket} */
  const handle = {
    port: binding.port,
    send(data, to) {
      const [bytes, destination] = [copyOf(data), typeof to === "object" && to !== null ? endpoint(to) : usual];
      if (isOpen && !room.send(binding.port, destination, bytes)) throw new TypeError(`tollbridge: "${destination.host}" is not an address in a room`);
    },
    close() {
      if (!isOpen) return;
      isOpen = false;
      room.ports.unbind(binding);
      queueMicrotask(() => reportClose(handle, CLOSED_HERE));
    },
    onmessage: null,
    onerror: null,
    onclose: null,
  };
  return handle;
}

/** @param {Room} room */
function makeLan(room) {
  /** @type {TollbridgeLan} */
  const lan = {
    room: room.invitation.secret,
    link: room.invitation.link,
    get id() {
      return room.id;
    },
    get address() {
      return room.members.length > 0 ? room.address : null;
    },
    get members() {
      return room.members;
    },
    error: null,
    ready: room.settled,
    onchange: null,
  };
  const change = (/** @type {TollbridgeLan["error"]} */ error) => {
    Object.assign(lan, { error });
    guarded(() => lan.onchange?.());
  };
  room.observers.push({ changed: () => change(null), left: (why, ban) => change({ reason: labelOf(why), explanation: explanationOf(why), ban }) });
  return lan;
}

/** @param {TollbridgeSocket} handle @param {string} why @param {TollbridgeBan} [ban] */
function reportClose(handle, why, ban) {
  handle.onclose?.(labelOf(why), explanationOf(why), ...(ban ? [ban] : []));
}

/** @param {TollbridgeAddress} address */
function endpoint({ host, port }) {
  if (typeof host !== "string" || !host || host.length > 255) throw new TypeError(`tollbridge: "${host}" is not a host`);
  return Object.freeze({ host: host.replace(/^\[(.*)\]$/, "$1"), port: checkedPort(port) });
}

/** @param {number} port */
function checkedPort(port) {
  if (!isPort(port)) throw new RangeError(`tollbridge: the port must be a number from 1 to 65535, not "${port}"`);
  return port;
}

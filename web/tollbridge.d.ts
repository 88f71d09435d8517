/** What `tollbridge.js` gives a game that is written in JavaScript. */
declare var tollbridge: Tollbridge;

type TollbridgeTransport = "webtransport" | "webrtc" | "websocket";

interface Tollbridge {
  /**
   * Opens a datagram socket to a host name or an address. It can be sent on at once. In a room it also hears from
   * anyone who sends to its port, which `bind` chooses.
   */
  open(host: string, port: number, options?: { bind?: number }): TollbridgeSocket;
  /** What carries the datagrams, or null while there is no connection. */
  readonly transport: TollbridgeTransport | null;
  /** The transports that datagrams may use, the best first. Setting it moves the live session. The WebSocket is always the last resort. */
  transports: readonly TollbridgeTransport[];
  /** The page's room, or null unless the route's upstream is `lan`. */
  readonly lan: TollbridgeLan | null;
}

interface TollbridgeLan {
  /** The room's secret. Whoever has it can join. */
  readonly room: string;
  /** The page's URL, which leads a friend into this room. */
  readonly link: string;
  /** The name by which the proxy's log and API know the room, or null until the page has joined. */
  readonly id: string | null;
  /** The page's IPv4 address in the room, or null while it is not a member. */
  readonly address: string | null;
  /** The addresses of all members, with the page's own. */
  readonly members: readonly string[];
  /** Why the page is not a member, with a label such as `room_full`. */
  readonly error: { reason: string; explanation: string; ban?: TollbridgeBan } | null;
  /** Resolves when the page has joined, or has first failed to. */
  readonly ready: Promise<void>;
  /** Called when `address`, `members` or `error` may have changed. */
  onchange: (() => void) | null;
}

interface TollbridgeAddress {
  readonly host: string;
  readonly port: number;
}

interface TollbridgeSocket {
  /** The socket's own port in a room, and otherwise null. */
  readonly port: number | null;
  /** Sends a copy of the bytes as one datagram, which may be lost. In a room, `to` may name any address. Does nothing once closed. */
  send(data: ArrayBuffer | ArrayBufferView, to?: TollbridgeAddress): void;
  close(): void;
  onmessage: ((data: Uint8Array<ArrayBuffer>, from: TollbridgeAddress) => void) | null;
  /** Called when a datagram has not reached the server, with a label such as `upstream_refused`. The socket stays open. */
  onerror: ((reason: string, explanation: string) => void) | null;
  /** Called once, with a label such as `destination_denied`, a sentence, and the ban if the player has one. */
  onclose: ((reason: string, explanation: string, ban?: TollbridgeBan) => void) | null;
}

interface TollbridgeBan {
  /** What the operator or the script gave as the reason. */
  reason: string;
  /** When it ends, or null if it does not. */
  until: Date | null;
}

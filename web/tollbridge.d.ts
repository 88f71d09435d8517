/** What `tollbridge.js` gives a game that is written in JavaScript. */
declare var tollbridge: Tollbridge;

interface Tollbridge {
  /** Opens a datagram socket to a host name or an address. It can be sent on at once. */
  open(host: string, port: number): TollbridgeSocket;
  /** What carries the datagrams, or null while there is no connection. */
  readonly transport: "webtransport" | "websocket" | null;
}

interface TollbridgeSocket {
  /** Sends a copy of the bytes as one datagram, which may be lost. Does nothing once closed. */
  send(data: ArrayBuffer | ArrayBufferView): void;
  close(): void;
  onmessage: ((data: Uint8Array<ArrayBuffer>) => void) | null;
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

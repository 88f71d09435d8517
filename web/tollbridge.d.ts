/** What `tollbridge.js` gives a game that is written in JavaScript. */
declare var tollbridge: Tollbridge;

interface Tollbridge {
  /** Opens a datagram socket to a host name or an address. It can be sent on at once. */
  open(host: string, port: number): TollbridgeSocket;
  /** What carries the sockets, or null while there is no connection. */
  readonly transport: "webtransport" | "websocket" | null;
}

interface TollbridgeSocket {
  /** Sends a copy of the bytes as one datagram, which may be lost. Does nothing once closed. */
  send(data: ArrayBuffer | ArrayBufferView): void;
  close(): void;
  onmessage: ((data: Uint8Array<ArrayBuffer>) => void) | null;
  /** Called once, with a label such as `destination_denied` and a sentence. */
  onclose: ((reason: string, explanation: string) => void) | null;
}

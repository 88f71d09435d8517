// Either end of a WebSocket in raw bytes, written from RFC 6455. It sends whatever it is told to.

import assert from "node:assert/strict";
import { createHash, randomBytes } from "node:crypto";
import { EventEmitter, once } from "node:events";

export const [CONTINUATION, TEXT, BINARY, CLOSE, PING, PONG] = [0, 1, 2, 8, 9, 10];
export const FIN = 0x80;

const PATIENCE_MS = 10_000;

export const acceptKey = (key) => createHash("sha1").update(`${key}258EAFA5-E914-47DA-95CA-C5AB0DC85B11`).digest("base64");

/** Strings are one byte a character, so that they can hold what is not UTF-8. */
export const bytes = (data) => Buffer.from(data, "latin1");

export const closeBody = (code, reason = "") => Buffer.concat([bytes([code >> 8, code & 0xff]), bytes(reason)]);

/** An HTTP head. A list gives a header several lines, and null none. */
export function head(start, headers) {
  const lines = Object.entries(headers).flatMap(([name, value]) => [value ?? []].flat().map((it) => `${name}: ${it}`));
  return bytes([start, ...lines, "", ""].join("\r\n"));
}

const fewestBytes = (length) => (length < 126 ? 0 : length < 65_536 ? 2 : 8);
const xor = (payload, mask) => payload.map((byte, at) => byte ^ mask[at % 4]);

/** `first` is the first byte. `length` is what the frame claims, in `width` further bytes. */
export function frame(first, data, { masked, length = data.length, width = fewestBytes(length) }) {
  const [long, mask] = [Buffer.alloc(8), randomBytes(masked ? 4 : 0)];
  long.writeBigUInt64BE(BigInt(length));
  const second = (masked ? 0x80 : 0) | { 0: Number(length), 2: 126, 8: 127 }[width];
  return Buffer.concat([bytes([first, second]), long.subarray(8 - width), mask, masked ? xor(bytes(data), mask) : bytes(data)]);
}

export class Wire {
  /** Of the frames that it has read. */
  masks = [];
  #unread = Buffer.alloc(0);
  #news = new EventEmitter();
  #end;

  constructor(socket, role) {
    [this.socket, this.isClient] = [socket.setNoDelay(), role === "client"];
    socket.on("data", (data) => (this.#unread = Buffer.concat([this.#unread, data])));
    socket.on("end", () => (this.#end ??= "end")).on("error", (error) => (this.#end ??= error.code));
    for (const event of ["data", "end", "error"]) socket.on(event, () => this.#news.emit("news"));
  }

  /** Each frame is the arguments of `frame`. */
  encode(frames) {
    return Buffer.concat(frames.map(([first, data = "", odd]) => frame(first, data, { masked: this.isClient, ...odd })));
  }

  send(...frames) {
    this.socket.write(this.encode(frames));
  }

  /** The start line, and the headers by their names in lower case. */
  async head() {
    await this.#until(() => this.#unread.includes("\r\n\r\n"));
    const [start, ...lines] = String(await this.take(this.#unread.indexOf("\r\n\r\n") + 4)).trim().split("\r\n");
    const pairs = lines.map((line) => /^(.*?): *(.*)$/.exec(line)).map(([, name, value]) => [name.toLowerCase(), value]);
    return { start, status: Number(start.split(" ")[1]), headers: Object.fromEntries(pairs) };
  }

  /** The next frame's opcode and payload. It has to be whole, masked as its sender's role says, and of minimal length. */
  async next() {
    const [first, second] = await this.take(2);
    const width = { 126: 2, 127: 8 }[second & 0x7f] ?? 0;
    const length = width ? parseInt((await this.take(width)).toString("hex"), 16) : second & 0x7f;
    assert.deepEqual([first & 0xf0, second >= 0x80, width], [FIN, !this.isClient, fewestBytes(length)]);
    if (this.isClient) return [first & 0x0f, await this.take(length)];
    const mask = await this.take(4);
    this.masks.push(mask.toString("hex"));
    return [first & 0x0f, xor(await this.take(length), mask)];
  }

  async expect(...frames) {
    for (const [opcode, data = ""] of frames) assert.deepEqual(await this.next(), [opcode, bytes(data)]);
  }

  /** A close frame, and then the end of the stream. */
  async expectClose(code, reason) {
    const [opcode, body] = await this.next();
    assert.equal(opcode, CLOSE);
    assert.equal(body.length ? body.readUInt16BE() : null, code);
    if (reason !== undefined) assert.deepEqual(body.subarray(2), bytes(reason));
    assert.equal(await this.rest(), "");
  }

  /** All up to the end of the stream, which must not be a reset. */
  async rest() {
    await this.#until(() => this.#end);
    assert.equal(this.#end, "end");
    return String(this.#unread);
  }

  async take(count) {
    await this.#until(() => this.#unread.length >= count);
    const taken = this.#unread.subarray(0, count);
    this.#unread = this.#unread.subarray(count);
    return taken;
  }

  async #until(isReady) {
    while (!isReady()) {
      assert.ok(!this.#end, `the stream stopped early, with ${this.#end}`);
      await once(this.#news, "news", { signal: AbortSignal.timeout(PATIENCE_MS) });
    }
  }
}

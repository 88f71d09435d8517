// Hooks a game's Emscripten runtime, for what a replaced WebSocket cannot do: to learn which sockets are TCP, to let
// `ioctl(FIONBIO)` succeed, and to put the game in a room. It wraps the WebAssembly imports, which every kind of build has.

import { now, textOf } from "./common.js";
import { AF_INET, AF_INET6, SOCK_DGRAM, SOCK_STREAM, ownNames, replaceSocketLayer } from "./sockfs.js";
/** @import { Room } from "./room.js" */
/** @import { LinkedLayer } from "./sockfs.js" */

const FIONBIO = 0x5421;

/** Builds shorten the names of imports and functions, so each is known by its name or else by its source. */
const SIGNATURES = {
  ioctl: /syscall_ioctl\b|case 21531:/,
  // Closure renames the properties too, and with them `errno` and the `sock` that is watched for below.
  socket: /syscall_socket\b|\.createSocket\([^]*\.errno\b/,
  proxiedCall: /receive_on_main_thread_js\b|\.currentProxiedOperationCallerThread\b/,
  // tollbridge-lan.c adds this one.
  linkedLayer: /\btollbridgeLayer\b/,
};

/** `getaddrinfo`, and what `gethostbyname` calls. The calls on a socket look names up too, but those read its family. */
const LOOK_UP = /^(?![^]*\.family\b)[^]*(\.lookup_name|\bgetHostByName)\(/;

const ADVICE = {
  loadedFirst: "the game started before this script. Move the tollbridge.js tag above the game's own",
  ownUrl: "the game sets its own WebSocket URL or subprotocol, so its sockets bypass this script. " +
    "Remove Module.websocket, and the link flags -sWEBSOCKET_URL and -sWEBSOCKET_SUBPROTOCOL",
  hiddenKind: "the game's build hides which sockets are TCP, so all are taken for UDP. " +
    'Link without --closure, or list the TCP ports on the tag: data-tcp-ports="28900", or "" if there are none',
  hiddenLayer: "the game's build hides its socket layer, so it cannot join the room. " +
    "Add tollbridge-lan.c, which the proxy serves beside this script, to its link line, or link without --closure",
  hiddenThreads: "the game's build hides its threads' socket calls, so ioctl(FIONBIO) fails and TCP is taken for UDP. Link without --closure",
  inWorker: "no game has used this script. If the game runs in a worker, where the script cannot see its sockets, " +
    "start it from the page and link with -pthread -sPROXY_TO_PTHREAD",
};
/** How long after its WebAssembly has come, or its worker has started, a game should have been detected. */
const GAME_START_MS = 5000;
/** A game reads its own address once, as it starts. So it waits this long for the page to join its room. */
const JOIN_WAIT_MS = 5000;

/** @typedef {{ isTcp: boolean, host: string, port: number }} Peer */

export class Emscripten {
  /** Where a socket is connecting to, while Emscripten makes the WebSocket for that. @type {Peer | undefined} */
  peer;
  hasSeenModule = false;
  hasSeenSockets = false;
  #hasAdvised = false;
  /** What has been wrapped already. @type {WeakSet<object>} */
  #wrapped = new WeakSet();
  #room;

  /** @param {() => boolean} isInUse Whether any socket has come to the script. @param {Room} [room] */
  constructor(isInUse, room) {
    this.#room = room;
    if (!self.WebAssembly) return;
    this.#watchInstantiation();
    this.#watchForUnseenGames(isInUse);
  }

  /** A page gets one message, as the first cause explains the rest. @param {keyof typeof ADVICE} cause */
  advise(cause) {
    if (!this.#hasAdvised) console.warn(`tollbridge: ${ADVICE[cause]}`);
    this.#hasAdvised = true;
  }

  #watchInstantiation() {
    const prepare = (/** @type {any[]} */ args) => {
      this.hasSeenModule = true;
      try {
        Object.values(args[1] ?? {}).forEach((imports) => this.#wrapImports(imports));
      } catch {
        // Emscripten's imports are plain objects, so these are another program's, which must still start.
      }
      return args;
    };
    /** @type {ProxyHandler<any>} */
    const handler = {
      apply: (target, that, args) => this.#afterJoining(Reflect.apply(target, that, prepare(args))),
      construct: (target, args, newTarget) => Reflect.construct(target, prepare(args), newTarget),
    };
    for (const name of ["instantiate", "instantiateStreaming", "Instance"].filter((name) => name in WebAssembly)) {
      Reflect.set(WebAssembly, name, new Proxy(Reflect.get(WebAssembly, name), handler));
    }
  }

  /** @param {unknown} instantiating */
  #afterJoining(instantiating) {
    if (!this.#room || !this.hasSeenSockets) return instantiating;
    const joining = Promise.race([this.#room.settled, new Promise((resolve) => setTimeout(resolve, JOIN_WAIT_MS))]);
    return Promise.all([instantiating, joining]).then(([instance]) => instance);
  }

  /** @param {Record<string, any>} imports */
  #wrapImports(imports) {
    if (Object(imports) !== imports || this.#wrapped.has(imports)) return;
    this.#wrapped.add(imports);
    const functions = Object.entries(imports).filter(([, value]) => typeof value === "function");
    const find = (/** @type {RegExp} */ signature) => functions.find(([name, body]) => signature.test(`${name} ${body}`))?.[0];
    const [ioctl, socket, proxiedCall, linkedLayer] = Object.values(SIGNATURES).map(find);
    const memory = Object.values(imports).find((value) => value instanceof WebAssembly.Memory && !(value.buffer instanceof ArrayBuffer));

    this.hasSeenSockets ||= Boolean(socket);
    if (socket) imports[socket] = wrapped(imports[socket], (_, call) => this.#catchSocket(call));
    // Emscripten's sockets never block, so it is enough to return success.
    if (ioctl) imports[ioctl] = wrapped(imports[ioctl], ([, request], call) => (request === FIONBIO ? 0 : call()));
    if (this.#room) this.#wrapForRoom(this.#room, imports, linkedLayer);
    if (memory && proxiedCall) {
      imports[proxiedCall] = wrapped(imports[proxiedCall], (args, call) => {
        const values = proxiedArguments(memory, args);
        if (looksLikeFionbio(values)) return 0;
        if (this.#room && looksLikeOwnName(this.#room, memory, values)) return withOwnNames(this.#room, call);
        return looksLikeSocket(values) ? this.#catchSocket(call) : call();
      });
    } else if (memory && ioctl && !socket) {
      this.advise("hiddenThreads");
    }
  }

  /** @param {Room} room @param {Record<string, any>} imports @param {string} [linkedLayer] */
  #wrapForRoom(room, imports, linkedLayer) {
    for (const [name, body] of Object.entries(imports)) {
      if (typeof body === "function" && LOOK_UP.test(body)) imports[name] = wrapped(body, (_, call) => withOwnNames(room, call));
    }
    if (!linkedLayer) return;
    this.hasSeenSockets = true;
    imports[linkedLayer] = wrapped(imports[linkedLayer], (_, call) => {
      const { tollbridgeLayer, renamed } = /** @type {LinkedLayer} */ (call());
      this.#wrapped.add(tollbridgeLayer);
      replaceSocketLayer(room, tollbridgeLayer, renamed);
    });
  }

  /**
   * A modularized build keeps its socket layer to itself. But it gives each new socket to a file node by assigning
   * `node.sock`, which runs an inherited setter. That setter exists only during the call that makes the socket.
   * @param {() => unknown} call
   */
  #catchSocket(call) {
    const hook = (/** @type {any} */ sock, /** @type {any} */ node) => {
      if (!sock?.sock_ops?.createPeer) return;
      if (!this.#room) return this.#wrapOperations(sock.sock_ops);
      const sockfs = node.mount.type;
      if (this.#wrapped.has(sockfs)) return;
      this.#wrapped.add(sockfs);
      replaceSocketLayer(this.#room, sockfs).adopt(sock);
    };
    /** @this {object} @param {unknown} value */
    function set(value) {
      Reflect.defineProperty(this, "sock", { value, writable: true, enumerable: true, configurable: true });
      hook(value, this);
    }
    return withInherited([["sock", { set }]], call);
  }

  /** @param {{ createPeer(sock: { type: number }, host: string, port: number): unknown }} operations */
  #wrapOperations(operations) {
    if (this.#wrapped.has(operations)) return;
    this.#wrapped.add(operations);
    const { createPeer } = operations;
    operations.createPeer = (sock, host, port) => {
      this.peer = { isTcp: sock.type === SOCK_STREAM, host, port };
      try {
        return createPeer.call(operations, sock, host, port);
      } finally {
        this.peer = undefined;
      }
    };
  }

  /** @param {() => boolean} isInUse */
  #watchForUnseenGames(isInUse) {
    const expectGame = (/** @type {keyof typeof ADVICE} */ cause) =>
      setTimeout(() => this.hasSeenModule || isInUse() || this.advise(cause), GAME_START_MS);
    // A build that is not modularized leaves this global.
    if ("SOCKFS" in self) this.advise("loadedFirst");

    const loadedAt = now();
    const isEarlyWasm = (/** @type {PerformanceEntry} */ entry) =>
      entry.startTime < loadedAt && Reflect.get(entry, "initiatorType") !== "link" && /\.wasm($|[.?#])/.test(entry.name);
    new PerformanceObserver((list) => list.getEntries().some(isEarlyWasm) && expectGame("loadedFirst")).observe({ type: "resource", buffered: true });

    self.Worker = new Proxy(Worker, {
      construct(target, args, newTarget) {
        expectGame("inWorker");
        return Reflect.construct(target, args, newTarget);
      },
    });
  }
}

/** Every object has the properties while `call` runs. @param {[string, PropertyDescriptor][]} properties @param {() => unknown} call */
function withInherited(properties, call) {
  for (const [name, property] of properties) Reflect.defineProperty(Object.prototype, name, { configurable: true, ...property });
  try {
    return call();
  } finally {
    for (const [name] of properties) Reflect.deleteProperty(Object.prototype, name);
  }
}

/** Emscripten keeps the addresses of names in a plain object, and makes one up for a name that is not there. @param {Room} room @param {() => unknown} call */
function withOwnNames(room, call) {
  return withInherited([...ownNames(room)].map(([name, value]) => [name, { value }]), call);
}

/** @param {Function} original @param {(args: number[], call: () => unknown) => unknown} around */
function wrapped(original, around) {
  // Emscripten keeps an import's type in a property, for the modules that it links later.
  return Object.assign((/** @type {number[]} */ ...args) => around(args, () => original(...args)), original);
}

/**
 * The arguments of a call that a thread has passed to the main thread, or none for `EM_ASM`. Which function it is cannot
 * be told. The import's last two arguments are a count and an array of doubles, in which newer builds put a tag before each value.
 * @param {WebAssembly.Memory} memory @param {number[]} args
 */
function proxiedArguments(memory, args) {
  const [count, pointer] = args.slice(-2).map(Number);
  const isEmAsm = args[0] < 0 || (args.length === 5 && args[1]);
  if (isEmAsm || count < 3 || pointer % 8 !== 0) return [];
  const values = [...new Float64Array(memory.buffer, pointer < 0 ? pointer >>> 0 : pointer, count)];
  return count % 2 === 0 && values[0] < 1 ? values.filter((_, index) => index % 2 === 1) : values;
}

/** No other system call has this odd number between a descriptor and an aligned pointer. @param {number[]} values */
function looksLikeFionbio([, request, pointer, ...others]) {
  return request === FIONBIO && pointer !== 0 && pointer % 4 === 0 && others.length === 0;
}

/** `getaddrinfo` has four arguments, and the first points to the name. @param {Room} room @param {WebAssembly.Memory} memory @param {number[]} values */
function looksLikeOwnName(room, memory, values) {
  if (values.length !== 4) return false;
  const [name] = textOf(new Uint8Array(memory.buffer).slice(values[0], values[0] + 16)).split("\0");
  return ownNames(room).has(name);
}

/** A wrong guess does no harm. @param {number[]} values */
function looksLikeSocket([family, type]) {
  return (family === AF_INET || family === AF_INET6) && [SOCK_STREAM, SOCK_DGRAM].includes(type & 0xf);
}

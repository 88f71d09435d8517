// Hooks a game's Emscripten runtime, for what a replaced WebSocket cannot do: to learn which sockets are TCP, to let
// `ioctl(FIONBIO)` succeed, and to put the game in a room. It wraps the WebAssembly imports, which every kind of build has.

import { now } from "./common.js";
import { HOST_NAME } from "./room.js";
import { RoomSockets } from "./sockfs.js";
/** @import { Room } from "./room.js" */

const [AF_INET, AF_INET6, SOCK_STREAM, SOCK_DGRAM] = [2, 10, 1, 2];
const FIONBIO = 0x5421;

/** Builds shorten the names of imports and functions, so each is known by its name or else by its source. */
const SIGNATURES = {
  ioctl: /syscall_ioctl\b|case 21531:/,
  // Closure renames the properties too, and with them `errno` and the `sock` that is watched for below.
  socket: /syscall_socket\b|\.createSocket\([^]*\.errno\b/,
  proxiedCall: /receive_on_main_thread_js\b|\.currentProxiedOperationCallerThread\b/,
};

/** `getaddrinfo`, and what `gethostbyname` calls. */
const LOOK_UP = /^(?![^]*getSocketFromFD)[^]*\.lookup_name\(/;

const ADVICE = {
  loadedFirst: "the game started before this script. Move the tollbridge.js tag above the game's own",
  ownUrl: "the game sets its own WebSocket URL or subprotocol, so its sockets bypass this script. " +
    "Remove Module.websocket, and the link flags -sWEBSOCKET_URL and -sWEBSOCKET_SUBPROTOCOL",
  hiddenKind: "the game's build hides which sockets are TCP, so all are taken for UDP. " +
    'Link without --closure, or list the TCP ports on the tag: data-tcp-ports="28900", or "" if there are none',
  hiddenLayer: "the game's build hides its socket layer, so it cannot join the room. Link without --closure",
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
  /** By each game's `SOCKFS`. @type {WeakMap<object, RoomSockets>} */
  #layers = new WeakMap();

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
    const [ioctl, socket, proxiedCall] = Object.values(SIGNATURES).map(find);
    const memory = Object.values(imports).find((value) => value instanceof WebAssembly.Memory && !(value.buffer instanceof ArrayBuffer));

    this.hasSeenSockets ||= Boolean(socket);
    if (socket) imports[socket] = wrapped(imports[socket], (_, call) => this.#catchSocket(call));
    // Emscripten's sockets never block, so it is enough to return success.
    if (ioctl) imports[ioctl] = wrapped(imports[ioctl], ([, request], call) => (request === FIONBIO ? 0 : call()));
    for (const [name, body] of functions.filter(([, body]) => this.#room && LOOK_UP.test(String(body)))) {
      imports[name] = wrapped(body, (_, call) => this.#withOwnName(call));
    }
    if (memory && proxiedCall) {
      imports[proxiedCall] = wrapped(imports[proxiedCall], (args, call) => {
        const values = proxiedArguments(memory, args);
        if (looksLikeFionbio(values)) return 0;
        return looksLikeSocket(values) ? this.#catchSocket(call) : call();
      });
    } else if (memory && ioctl && !socket) {
      this.advise("hiddenThreads");
    }
  }

  /**
   * A modularized build keeps its socket layer to itself. But it gives each new socket to a file node by assigning
   * `node.sock`, which runs an inherited setter. That setter exists only during the call that makes the socket.
   * @param {() => unknown} call
   */
  #catchSocket(call) {
    const hook = (/** @type {any} */ sock, /** @type {any} */ node) => {
      if (!sock?.sock_ops?.createPeer) return;
      if (this.#room) this.#layerFor(this.#room, node.mount.type).adopt(sock);
      else this.#wrapOperations(sock.sock_ops);
    };
    return withInherited("sock", call, {
      set(value) {
        Reflect.defineProperty(this, "sock", { value, writable: true, enumerable: true, configurable: true });
        hook(value, this);
      },
    });
  }

  /** @param {Room} room @param {import("./sockfs.js").Sockfs} sockfs */
  #layerFor(room, sockfs) {
    const layer = this.#layers.get(sockfs) ?? new RoomSockets(room, sockfs);
    this.#layers.set(sockfs, layer);
    return layer;
  }

  /** Emscripten keeps the addresses of names in a plain object, and makes one up for a name that is not there. @param {() => unknown} call */
  #withOwnName(call) {
    return withInherited(HOST_NAME, call, { value: this.#room?.address ?? "127.0.0.1" });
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

/** Every object has the property while `call` runs. @param {string} name @param {() => unknown} call @param {PropertyDescriptor} property */
function withInherited(name, call, property) {
  Reflect.defineProperty(Object.prototype, name, { configurable: true, ...property });
  try {
    return call();
  } finally {
    Reflect.deleteProperty(Object.prototype, name);
  }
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

/** A wrong guess does no harm. @param {number[]} values */
function looksLikeSocket([family, type]) {
  return (family === AF_INET || family === AF_INET6) && [SOCK_STREAM, SOCK_DGRAM].includes(type & 0xf);
}

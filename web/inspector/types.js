// The response types of the admin API. Only the type checker reads this file.

/**
 * @typedef {"client" | "server"} Side
 * @typedef {{ from: Side, reason: string, count: number }} Drop
 * @typedef {{ rtt: number | null, jitter: number | null, loss: number | null, longest_gap: number | null }} Link
 * @typedef {Link & { packets: number, bytes: number, dropped: number }} Stats
 * @typedef {Record<Side, Stats> & { time: string, seconds: number }} Sample
 * @typedef {Partial<Record<Side, Record<string, string | number>>> & { seed?: number, trace?: true }} Impair
 * @typedef {"always" | "triggered" | null} CaptureMode
 * @typedef {{ address: string, port?: number, name?: string, until: string, reason: string }} Ban
 * @typedef {{ key: string, key_hex?: string, type: string, value: string | number | bigint | boolean, expires: string | null }} StoreEntry
 * @typedef {{ id: string, route: string, started: string, modified: string, size: number }} Capture
 */

/**
 * @typedef {object} Route
 * @property {string} name
 * @property {string[]} listen
 * @property {string[]} upstream
 * @property {string[]} decoder
 * @property {string[]} scripts
 * @property {boolean} commands
 * @property {CaptureMode} capture
 * @property {number} sessions
 * @property {number} players
 * @property {Record<Side, number>} forwarded_packets
 * @property {Record<Side, number>} forwarded_bytes
 * @property {Drop[]} drops
 * @property {Drop[]} answers
 * @property {{ reason: string, count: number }[]} refusals
 * @property {{ script: string, count: number, last: { time: string, session: number | null, message: string } }[]} script_errors
 */

/**
 * @typedef {object} Session
 * @property {number} id
 * @property {string} route
 * @property {string} transport
 * @property {string} client
 * @property {string | null} server
 * @property {string | null} room
 * @property {string | null} room_ip
 * @property {string} opened
 * @property {string | null} closed
 * @property {string | null} reason
 * @property {boolean} provisional
 * @property {boolean} player
 * @property {Record<string, string>} tags
 * @property {Record<Side, number>} packets
 * @property {Record<Side, number>} bytes
 * @property {Record<Side, number>} dropped
 * @property {Record<Side, number>} packets_per_second
 * @property {Record<Side, Link & { recent_loss: number | null, silence: number | null }>} link
 * @property {Impair | null} impair
 */

/**
 * @typedef {Session & {
 *   path: string | null, query: Record<string, string> | null, origin: string | null,
 *   drops: Drop[], capture: CaptureMode, samples: Sample[],
 * }} Detail
 */

/**
 * @typedef {{ address: string, session: number, client: string | null, name: string | null, ports: Record<"udp" | "tcp", number[]>, away: boolean }} Member
 * @typedef {{ route: string, id: string, subnet: string, members: Member[] }} Room
 */

/**
 * @typedef {object} Server
 * @property {string} route
 * @property {string} server
 * @property {string | null} host
 * @property {boolean} fallback
 * @property {boolean} drained
 * @property {boolean | null} up
 * @property {number} sessions
 * @property {{ time: string, seconds: number | null, error: string | null, failures: number } | null} probe
 * @property {string | null} name
 * @property {string | null} map
 * @property {number | null} players
 * @property {number | null} max_players
 */

/**
 * @typedef {{ name: string, fields: Record<string, unknown> }} Message
 * @typedef {{ protocol: string, kind: string, seq: number | null, messages: Message[] }} Decoded
 */

/**
 * @typedef {object} Packet
 * @property {number} index
 * @property {string} time
 * @property {Side} from
 * @property {number} len
 * @property {string | null} server
 * @property {number | null} room_port
 * @property {string} stage
 * @property {"pass" | "drop" | "answer" | "close"} verdict
 * @property {string | null} reason
 * @property {boolean} replaced
 * @property {string | null} data
 * @property {boolean} redacted
 * @property {Decoded | null} decoded
 * @property {{ field: string, offset: number, problem: string } | null} error
 */

export {};

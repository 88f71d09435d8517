# A pattern for games that call methods on entities. The server says who owns which entity, and a
# client may call on, and move, only its own.
protocol: rpc
header:
  - seq: {type: u16, role: seq}
  - ack: {type: u16, role: ack}

types:
  position:                               # a range also keeps out NaN and the infinities
    - x: &coordinate {type: f32, min: -1000000, max: 1000000}
    - y: *coordinate
    - z: *coordinate

message: {id: u8, length: u16, repeat: true}
messages:
  RunOnServer:
    id: 1
    from: client
    fields: &call
      - entity: u32
      - method: u16
      - arguments: {type: bytes, length: rest, max: 1024}
  RunOnClient: {id: 2, from: server, fields: *call}       # on the entity's owner
  Multicast: {id: 3, from: server, fields: *call}         # on everyone who sees the entity
  Grant: {id: 4, from: server, fields: [entity: u32]}     # this client now owns the entity
  Revoke: {id: 5, from: server, fields: [entity: u32]}
  Move:
    id: 6
    from: client
    fields:
      - entity: u32
      - time: u32                         # the client's clock, in milliseconds since it connected
      - position: position
  Ping: {id: 7, fields: [token: {type: u32, role: ping}]}
  Pong: {id: 8, fields: [token: {type: u32, role: pong}]}

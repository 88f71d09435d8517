# The game of `tollbridge demo`: a sequence number and one message in each datagram.
protocol: arena
header:
  - seq: {type: u16, role: seq}

types:
  point: [x: u16, y: u16]
  ship:
    - id: u8
    - at: point
    - aim: u8
    - speed: u8
    - health: u8
    - score: u8
    - name: &name {type: string, length: u8, max: 16}
  item:                                   # a shot or a gem
    - id: u16
    - owner: u8
    - at: point

message: {id: u8}
messages:
  Join: {id: 1, from: client, fields: [name: *name]}
  Input:
    id: 2
    from: client
    fields:
      - speed: u8
      - heading: u8                       # angles are in 256ths of a turn
      - aim: u8
      - thrust: bool
      - padding: align
      - fire: bool
      - padding: align
  Say: {id: 3, from: client, fields: [text: &text {type: string, length: u8, max: 120}]}
  Ping: {id: 4, from: client, fields: [stamp: {type: u32, role: ping}]}
  Echo: {id: 5, from: client, fields: [stamp: {type: u32, role: pong}]}
  Hello: {id: 6, from: client, fields: [key: u32, name: *name]}   # a Join that can be repeated from a new address
  Leave: {id: 7, from: client}
  Snapshot:
    id: 129
    from: server
    fields:
      - you: u8
      - ships: {type: ship, count: u8}
      - shots: {type: item, count: u8}
      - gems: {type: item, count: u8}
  Chat: {id: 130, from: server, fields: [author: u8, name: *name, text: *text]}
  Pong: {id: 131, from: server, fields: [stamp: {type: u32, role: pong}]}
  Probe: {id: 132, from: server, fields: [stamp: {type: u32, role: ping}]}
  Full: {id: 133, from: server}
  Round: {id: 134, from: server, fields: [goal: u8, countdown: u8, winner: u8]}
  Notice: {id: 135, from: server, fields: [rule: *name, text: *text]}   # written by the demo's filter

protocol: counted
endian: little
header:
  - seq: {type: u8, role: seq}
message: {id: u8}
messages:
  Data: {id: 0}
  Ping: {id: 1, from: server, fields: [{token: {type: u8, role: ping}}]}
  Pong: {id: 2, from: client, fields: [{token: {type: u8, role: pong}}]}
  Guid: {id: 4, fields: [{guid: u64}]}
  Ack: {id: 3, fields: [{newest: {type: u8, role: ack}}]}

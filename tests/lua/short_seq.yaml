protocol: short
header:
  - seq: {type: u8, role: seq}
message: {id: u8, repeat: true}
messages:
  Move: {id: 1, from: client, fields: [{entity: u8}]}
  Grant: {id: 2, from: server, fields: [{entity: u8}]}
  Revoke: {id: 3, from: server, fields: [{entity: u8}]}

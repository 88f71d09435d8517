# The packets of crowd.py.
protocol: soak
header:
  - seq: {type: u16, role: seq}
  - player: u32
message: {id: u8}
messages:
  Echo: {id: 1, fields: &body [body: {type: bytes, length: rest}]}
  Tell: {id: 2, fields: *body}
  Cheat: {id: 3, fields: *body}
  Secret: {id: 4, fields: *body}
  Quit: {id: 5, fields: *body}
  Dismiss: {id: 6, fields: *body}

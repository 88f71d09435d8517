# ReliableFastConnection, the reliable UDP of a community tutorial for Esenthel Engine.
#
# THE IDS ARE A GUESS: the tutorial does not give its command values, and this schema has met no
# real traffic. Take them from your game's RFC_* enum, or from a capture: Ping and PingReply are the
# 13-byte datagrams that share bytes 1 to 4, ConfirmReliable always has 9 bytes, and Unreliable and
# Reliable have their payload's length at byte 1 and at byte 9.
protocol: esenthel
message: {id: u8}
messages:
  Ping:
    id: 0
    from: client
    fields:
      - time: {type: f32, role: ping}     # the client's clock, in seconds
      - received: u64                     # the last reliable number that arrived
  PingReply:
    id: 1
    from: server
    fields:
      - time: {type: f32, role: pong}
      - received: u64
  Unreliable:
    id: 2
    fields:
      - payload: {type: bytes, length: u16}
  Reliable:
    id: 3
    fields:
      - number: {type: u64, min: 1}       # no `role: seq`: it counts messages, and a resend repeats it
      - payload: {type: bytes, length: u16}
  ConfirmReliable:
    id: 4
    fields:
      - number: u64

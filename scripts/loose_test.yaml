# For the tests of speed_check and session_time: a schema whose numbers have no ranges.
protocol: loose
header: [clock: f64]
message: {id: u8, repeat: true}
messages:
  Walk: {id: 1, from: client, fields: [to: {type: f32, count: 2}]}
  Place: {id: 2, from: server, fields: [to: {type: f32, count: 2}]}

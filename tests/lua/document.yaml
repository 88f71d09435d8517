protocol: document
message: {id: u8}
messages:
  Login: {id: 1, fields: [{user: {type: json, length: rest}}]}

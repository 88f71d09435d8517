# OpenTTD 13, over TCP. Tested with the client and server of 13.0. Other major versions number
# their packets differently.
#
# A packet starts with its length, which counts its own two bytes. Give the route
# `framing: {length: u16le, adjust: -2}`, and this schema reads what follows the length.
protocol: openttd

types:
  # `arguments` differ for each command. The last field says what the client does with the result.
  command:
    - company: u8
    - number: u16
    - error_text: u16
    - tile: u32
    - arguments: {type: bytes, length: u16}
    - callback: u8

message: {id: u8}
messages:
  # From the client: joining.
  Join:
    id: 2
    from: client
    fields:
      - version: &text {type: string, length: nul}
      - newgrf_version: u32
      - name: *text
      - company: u8             # 254 asks for a new company, and 255 to be a spectator
      - unused: u8
  GetGameInfo: {id: 7, from: client}
  NewGrfsChecked: {id: 9, from: client}
  GamePassword: {id: 11, from: client, fields: [password: *text]}
  CompanyPassword: {id: 13, from: client, fields: [password: *text]}
  GetMap: {id: 16, from: client}
  MapOk: {id: 22, from: client}

  # From the client: playing.
  Ack: {id: 25, from: client, fields: [frame: u32, echo: u8]}
  Command: {id: 27, from: client, fields: [command: command]}
  Chat:
    id: 29
    from: client
    fields:
      - action: u8
      - audience: {type: u8, enum: [all, company, client]}
      - to: u32
      - text: *text
      - data: i64
  Rcon: {id: 32, from: client, fields: [password: *text, command: *text]}
  Move: {id: 34, from: client, fields: [company: u8, password: *text]}
  SetPassword: {id: 36, from: client, fields: [password: *text]}
  SetName: {id: 37, from: client, fields: [name: *text]}
  Quit: {id: 42, from: client}
  ClientError: {id: 44, from: client, fields: [code: u8]}

  # From the server: joining.
  Full: {id: 0, from: server}
  Banned: {id: 1, from: server}
  ServerError: {id: 3, from: server, fields: [code: u8, reason: {type: bytes, length: rest}]}
  GameInfo: {id: 6, from: server, fields: &body [body: {type: bytes, length: rest}]}
  CheckNewGrfs: {id: 8, from: server, fields: *body}
  NeedGamePassword: {id: 10, from: server}
  NeedCompanyPassword: {id: 12, from: server, fields: [seed: u32, server_id: *text]}
  Welcome: {id: 14, from: server, fields: [client: u32, seed: u32, server_id: *text]}
  ClientInfo: {id: 15, from: server, fields: [client: u32, company: u8, name: *text]}
  Wait: {id: 17, from: server, fields: [ahead: u8]}
  MapBegin: {id: 18, from: server, fields: [frame: u32]}
  MapSize: {id: 19, from: server, fields: [size: u32]}
  MapData: {id: 20, from: server, fields: *body}
  MapDone: {id: 21, from: server}
  Joined: {id: 23, from: server, fields: [client: u32]}

  # From the server: playing. About once a game day, a Frame has a byte for the client to echo.
  Frame:
    id: 24
    from: server
    fields: [frame: u32, max_frame: u32, echo: {type: u8, count: rest}]
  Sync: {id: 26, from: server, fields: [frame: u32, seeds: {type: u32, count: rest}]}
  RunCommand: {id: 28, from: server, fields: [command: command, frame: u32, is_own: u8]}
  ShowChat:
    id: 30
    from: server
    fields: [action: u8, client: u32, is_own: u8, text: *text, data: i64]
  ExternalChat:
    id: 31
    from: server
    fields: [source: *text, colour: u16, user: *text, text: *text]
  RconOutput: {id: 33, from: server, fields: [colour: u16, text: {type: bytes, length: nul}]}
  Moved: {id: 35, from: server, fields: [client: u32, company: u8]}
  CompanyUpdate: {id: 38, from: server, fields: [locked_companies: u16]}
  ConfigUpdate: {id: 39, from: server, fields: [max_companies: u8, server_name: *text]}
  NewGame: {id: 40, from: server}
  Shutdown: {id: 41, from: server}
  Left: {id: 43, from: server, fields: [client: u32]}
  LeftWithError: {id: 45, from: server, fields: [client: u32, code: u8]}

  Unlisted: {id: other}

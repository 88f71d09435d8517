# Minetest 5, over UDP. Tested with the client and server of 5.6.1.
#
# A packet has one of Control, Whole and Piece, which may be inside a Reliable. The game's own
# commands are inside Whole and Piece. Later versions add fields at the end of a command, and
# `extra` takes those.
protocol: minetest
endian: big
header:
  - magic: {type: u32, const: 0x4f457403}
  - peer: u16
  - channel: {type: u8, max: 2, role: channel}

types:
  block: [x: i16, y: i16, z: i16]
  node: [x: i16, y: i16, z: i16]
  # In thousandths of a node.
  vector: [x: i32, y: i32, z: i32]
  # In tenths of a node.
  float_vector: [x: f32, y: f32, z: f32]
  form_field:
    - name: {type: bytes, length: u16}
    - value: {type: bytes, length: u32}

message: {id: u8}
messages:
  Control: {id: 0, contains: controls}
  Whole: {id: 1, contains: commands}
  Piece:
    id: 2
    fields: [number: u16, count: u16, index: u16]
    split: {id: number, count: count, index: index}
    contains: commands
  Reliable: {id: 3, fields: [number: {type: u16, role: seq}], contains: messages}

groups:
  controls:
    message: {id: u8}
    messages:
      Ack: {id: 0, fields: [number: {type: u16, role: ack}]}
      SetPeerId: {id: 1, from: server, fields: [peer: u16]}
      Ping: {id: 2}
      Disconnect: {id: 3}

  commands:
    message: {id: u16}
    messages:
      # From the client: logging in. The server ignores Nothing, which opens a connection.
      Nothing: {id: 0x00, from: client, fields: &body [body: {type: bytes, length: rest}]}
      Init:
        id: 0x02
        from: client
        fields:
          - map_version: u8
          - compression: u16
          - min_protocol: u16
          - max_protocol: u16
          - name: {type: string, length: u16}
          - &extra {extra: {type: bytes, length: rest}}
      Init2: {id: 0x11, from: client, fields: *body}
      RequestMedia: {id: 0x40, from: client, fields: *body}
      HaveMedia: {id: 0x41, from: client, fields: *body}
      ClientReady:
        id: 0x43
        from: client
        fields:
          - major: u8
          - minor: u8
          - patch: u8
          - reserved: u8
          - version: {type: string, length: u16}
          - *extra
      # These have a password's verifier or its proof, under a name that `redact` masks by default.
      FirstSrp: {id: 0x50, from: client, fields: &proof [password: {type: bytes, length: rest}]}
      SrpBytesA: {id: 0x51, from: client, fields: *proof}
      SrpBytesM: {id: 0x52, from: client, fields: *proof}

      # From the client: playing.
      JoinModChannel: {id: 0x17, from: client, fields: *body}
      LeaveModChannel: {id: 0x18, from: client, fields: *body}
      SendModChannel: {id: 0x19, from: client, fields: *body}
      PlayerPos:
        id: 0x23
        from: client
        fields:
          - position: vector
          - speed: vector
          - pitch: i32          # in hundredths of a degree, as is `yaw`
          - yaw: i32
          - keys: u32
          - fov: u8
          - range: u8
          - *extra
      GotBlocks: {id: 0x24, from: client, fields: [blocks: {type: block, count: u8}]}
      DeletedBlocks: {id: 0x25, from: client, fields: [blocks: {type: block, count: u8}]}
      InventoryAction: {id: 0x31, from: client, fields: [action: {type: bytes, length: rest}]}
      # A chat command is a line that starts with a slash.
      Chat: {id: 0x32, from: client, fields: [text: {type: utf16, length: u16}]}
      Damage: {id: 0x35, from: client, fields: [amount: u16]}
      PlayerItem: {id: 0x37, from: client, fields: [slot: u16]}
      Respawn: {id: 0x38, from: client, fields: *body}
      Interact:
        id: 0x39
        from: client
        fields:
          - action: {type: u8, enum: [start_digging, stop_digging, dug, place, use, activate]}
          - slot: u16
          - target: {type: bytes, length: u32}
          - position: vector
          - *extra
      RemovedSounds: {id: 0x3a, from: client, fields: *body}
      NodeFields:
        id: 0x3b
        from: client
        fields:
          - node: node
          - form: {type: bytes, length: u16}
          - values: {type: form_field, count: u16}
      InventoryFields:
        id: 0x3c
        from: client
        fields:
          - form: {type: bytes, length: u16}
          - values: {type: form_field, count: u16}
      ClientCommand: {id: other, from: client}

      # From the server: logging in.
      Hello:
        id: 0x02
        from: server
        fields:
          - map_version: u8
          - compression: u16
          - protocol: u16
          - auth_methods: u32
          - *extra
      AuthAccept: {id: 0x03, from: server, fields: *body}
      AcceptSudo: {id: 0x04, from: server, fields: *body}
      DenySudo: {id: 0x05, from: server, fields: *body}
      AccessDenied: {id: 0x0a, from: server, fields: [reason: u8, *extra]}
      SrpBytesSB: {id: 0x60, from: server, fields: *body}
      Media: {id: 0x38, from: server, fields: *body}
      NodeDefinitions: {id: 0x3a, from: server, fields: *body}
      AnnounceMedia: {id: 0x3c, from: server, fields: *body}
      ItemDefinitions: {id: 0x3d, from: server, fields: *body}

      # From the server: playing.
      BlockData:
        id: 0x20
        from: server
        fields: [block: block, body: {type: bytes, length: rest}]
      AddNode: {id: 0x21, from: server, fields: [node: node, content: u16, *extra]}
      RemoveNode: {id: 0x22, from: server, fields: [node: node]}
      Inventory: {id: 0x27, from: server, fields: *body}
      TimeOfDay: {id: 0x29, from: server, fields: [time: u16, speed: f32]}
      ModRestrictions: {id: 0x2a, from: server, fields: *body}
      PlayerSpeed: {id: 0x2b, from: server, fields: *body}
      MediaPush: {id: 0x2c, from: server, fields: *body}
      ShowChat:
        id: 0x2f
        from: server
        fields:
          - version: u8
          - kind: u8
          - sender: {type: utf16, length: u16}
          - text: {type: utf16, length: u16}
          - *extra
      ObjectsChanged: {id: 0x31, from: server, fields: *body}
      ObjectMessages: {id: 0x32, from: server, fields: *body}
      Health: {id: 0x33, from: server, fields: [points: u16, *extra]}
      MovePlayer: {id: 0x34, from: server, fields: [position: float_vector, pitch: f32, yaw: f32]}
      Fov: {id: 0x36, from: server, fields: *body}
      DeathScreen: {id: 0x37, from: server, fields: *body}
      PlaySound: {id: 0x3f, from: server, fields: *body}
      StopSound: {id: 0x40, from: server, fields: *body}
      Privileges: {id: 0x41, from: server, fields: [names: {type: bytes, length: u16, count: u16}]}
      InventoryForm: {id: 0x42, from: server, fields: *body}
      DetachedInventory: {id: 0x43, from: server, fields: *body}
      ShowForm: {id: 0x44, from: server, fields: *body}
      Movement: {id: 0x45, from: server, fields: *body}
      SpawnParticle: {id: 0x46, from: server, fields: *body}
      AddParticleSpawner: {id: 0x47, from: server, fields: *body}
      HudAdd: {id: 0x49, from: server, fields: *body}
      HudRemove: {id: 0x4a, from: server, fields: *body}
      HudChange: {id: 0x4b, from: server, fields: *body}
      HudSetFlags: {id: 0x4c, from: server, fields: *body}
      HudSetParam: {id: 0x4d, from: server, fields: *body}
      Breath: {id: 0x4e, from: server, fields: *body}
      SetSky: {id: 0x4f, from: server, fields: *body}
      DayNightRatio: {id: 0x50, from: server, fields: *body}
      PlayerAnimations: {id: 0x51, from: server, fields: *body}
      EyeOffset: {id: 0x52, from: server, fields: *body}
      DeleteParticleSpawner: {id: 0x53, from: server, fields: *body}
      SetClouds: {id: 0x54, from: server, fields: *body}
      FadeSound: {id: 0x55, from: server, fields: *body}
      PlayerList: {id: 0x56, from: server, fields: *body}
      ModChannelMessage: {id: 0x57, from: server, fields: *body}
      ModChannelSignal: {id: 0x58, from: server, fields: *body}
      NodeMetaChanged: {id: 0x59, from: server, fields: *body}
      SetSun: {id: 0x5a, from: server, fields: *body}
      SetMoon: {id: 0x5b, from: server, fields: *body}
      SetStars: {id: 0x5c, from: server, fields: *body}
      FormPrepend: {id: 0x61, from: server, fields: *body}
      MinimapModes: {id: 0x62, from: server, fields: *body}
      SetLighting: {id: 0x63, from: server, fields: *body}
      ServerCommand: {id: other, from: server}

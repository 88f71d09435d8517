# A schema with every layer and encoding, for the target `schema-encodings`.
protocol: encodings
proto: encodings.proto
header:
  - lane: {type: u8, role: channel}
types:
  checked: [sum: {type: u8, checksum: xor, over: all}, n: u8, text: {type: utf16, length: n}]
message: {id: u8}
messages:
  Protobuf: {id: 0, fields: [body: {type: protobuf, message: Node, length: rest}]}
  MessagePack: {id: 1, fields: [body: {type: msgpack, length: rest}]}
  Json: {id: 2, fields: [body: {type: json, length: rest}]}
  Compressed:
    id: 3
    fields:
      - format: u8
      - body:
          switch: format
          cases:
            0: {type: bytes, length: rest, compression: zlib}
            1: {type: bytes, length: rest, compression: deflate}
            2: {type: bytes, length: rest, compression: gzip}
            3: {type: bytes, length: rest, compression: lz4, plain_size: u8}
            4: {type: bytes, length: rest, compression: lz4_frame}
            5: {type: bytes, length: rest, compression: zstd}
            other: {type: checked, length: u8, xor: 0x5a}
  Piece:
    id: 4
    fields: [number: u8, count: u8, index: u8]
    split: {id: number, count: count, index: index}
    contains: messages
  Bundle: {id: 5, contains: bundled}
groups:
  bundled:
    message: {id: u8, length: u8, repeat: true}
    messages:
      Item: {id: 0, fields: [a: u4, b: {type: u4, if: a == 1 or lane}]}

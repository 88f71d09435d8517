# The packet header of Teeworlds 0.7, and its control messages. Other bodies are left opaque: they
# are chunks, often compressed with the game's own Huffman table.
protocol: teeworlds
endian: big
header:
  - unused: pad2
  - connless: bool                        # a server query, outside any connection
  - compressed: bool
  - resend: bool
  - control: bool
  - ack: {type: u10, if: not connless}    # no `role: ack`: it counts vital chunks, not packets
  - chunks: {type: u8, if: not connless}
  - version: {type: u2, if: connless}
  - token: u32
  - response_token: {type: u32, if: connless}

message: {id: u8, if: control}
messages:
  KeepAlive: {id: 0}
  Connect:
    id: 1
    from: client
    fields: &offer
      - response_token: u32
      - filler: {type: bytes, length: rest}     # so that a request is larger than its answer
  Accept: {id: 2, from: server}
  Close: {id: 4, fields: [reason: {type: bytes, length: rest}]}
  Token: {id: 5, fields: *offer}

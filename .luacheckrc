std = "lua54"
max_line_length = 100
exclude_files = { "target" }

-- What a script sees beside Lua's own library. See docs/reference/lua-api.md.
stds.script = {
  globals = {
    "on_connect", "on_packet", "on_message", "on_tick", "on_resume", "on_warn", "on_kick", "on_close",
    "on_command",
    "on_timer",
  },
  read_globals = {
    "params", "log", "bans", "bits", "clock", "crypto", "http", "json", "limit", "lists", "metrics",
    "net", "servers", "sessions", "store",
  },
}
local script = { std = "+script", unused_args = false }
files["benches"] = script
files["config"] = script
files["examples"] = script
files["fuzz"] = script
files["web"] = script
files["src/demo"] = script
files["scripts"] = script
files["tests/lua"] = script
files["config/decoders"] = { globals = { "decode", "protocol", "handshake" } }
files["examples/minetest/minetest.lua"] = files["config/decoders"]
files["src/cli/wireshark"] = {
  std = "min",
  read_globals = {
    "Field", "Proto", "ProtoExpert", "ProtoField", "UInt64", "expert", "register_postdissector",
  },
}
files["**/*_test.lua"] = { read_globals = { "test" } }

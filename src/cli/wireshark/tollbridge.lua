-- Tollbridge's plugin for Wireshark. It decodes nothing: it shows what Tollbridge has written in
-- each frame's comments. docs/reference/capture.md has their format.

local tollbridge = Proto("tollbridge", "Tollbridge")
local frame_comments = Field.new("frame.comment")

-- By the key of the comment that each one shows.
local fields = {
  session = ProtoField.uint64("tollbridge.session", "Session"),
  name = ProtoField.string("tollbridge.name", "Player"),
  from = ProtoField.string("tollbridge.from", "From"),
  verdict = ProtoField.string("tollbridge.verdict", "Verdict"),
  reason = ProtoField.string("tollbridge.reason", "Reason"),
  stage = ProtoField.string("tollbridge.stage", "Stage"),
  replaced = ProtoField.string("tollbridge.replaced", "Replaced by a script"),
  trigger = ProtoField.string("tollbridge.trigger", "Trigger"),
  protocol = ProtoField.string("tollbridge.protocol", "Protocol"),
  kind = ProtoField.string("tollbridge.kind", "Kind"),
  message = ProtoField.string("tollbridge.message", "Message"),
  field = ProtoField.string("tollbridge.field", "Field"),
}
tollbridge.fields = fields

local function finding(key, text, group, severity)
  return ProtoExpert.new("tollbridge." .. key, text, group, severity)
end

local group, severity = expert.group, expert.severity
local experts = {
  error = finding("error", "The packet does not decode", group.MALFORMED, severity.WARN),
  missed = finding("missed", "The capture missed packets", group.SEQUENCE, severity.WARN),
  redacted = finding("redacted", "The payload holds a secret", group.SECURITY, severity.NOTE),
  cut = finding("cut", "Some fields or messages are left out", group.UNDECODED, severity.NOTE),
}
tollbridge.experts = experts

-- The Info column has this many messages, with as many fields as fit in this many bytes.
local INFO_MESSAGES, INFO_WIDTH = 8, 120
-- Tollbridge writes no longer path, and a forged one must not nest the tree too deeply.
local MAX_PATH = 256

-- Tollbridge has escaped control characters, but anyone may have written the file.
local function decode(text)
  text = text:gsub("%%(%x%x)", function(hex) return string.char(tonumber(hex, 16)) end)
  return (text:gsub("[\1-\31\127%z]", "?"))
end

-- Returns the packet that the frame's comments describe, or nil. It has their values by key, and
-- the lists `fields` and `messages`.
local function parse()
  local packet = { values = {}, fields = {}, messages = {} }
  local owner = packet
  for _, comment in ipairs({ frame_comments() }) do
    local text = comment.value
    local key = text:match("^(%l+)=")
    if key == "session" or (key and key ~= "opened" and packet.values.session) then
      for pair in text:gmatch("[^ ]+") do
        local name, value = pair:match("^([^=]+)=(.*)")
        if name == "message" then
          owner = { name = decode(value), fields = {} }
          table.insert(packet.messages, owner)
        elseif name and name:sub(1, 1) == "." then
          local path = decode(name):sub(2, MAX_PATH)
          table.insert(owner.fields, { path = path, value = decode(value) })
        elseif name then
          packet.values[name] = packet.values[name] or decode(value)
        end
      end
    end
  end
  local values = packet.values
  return values.verdict and values.session:match("^%d+$") and packet or nil
end

-- Shows `ships[0].name` as `name`, under `[0]`, under `ships`. A filter sees the whole path.
local function add_fields(tree, list, prefix)
  local branches = {}
  local function place(path)
    local start = path:reverse():find("[.[]")
    if not start or start == #path then return tree, path end
    local parent = path:sub(1, -start - 1)
    if not branches[parent] then
      local above, label = place(parent)
      branches[parent] = above:add(tollbridge):set_text(label)
    end
    return branches[parent], (path:sub(-start):gsub("^%.", ""))
  end
  for _, field in ipairs(list) do
    local branch, label = place(field.path)
    local item = branch:add(fields.field, prefix .. field.path .. "=" .. field.value)
    item:set_text(label .. ": " .. field.value)
  end
end

local function add_tree(root, packet)
  local tree, values = root:add(tollbridge), packet.values
  tree:add(fields.session, UInt64(values.session))
  for key in ("name from verdict reason stage replaced trigger protocol kind"):gmatch("%l+") do
    if values[key] then tree:add(fields[key], values[key]) end
  end
  if values.error then tree:add_proto_expert_info(experts.error, values.error) end
  if values.missed then
    tree:add_proto_expert_info(experts.missed, "Packets missed before this one: " .. values.missed)
  end
  if values.redacted then tree:add_proto_expert_info(experts.redacted) end
  if values.cut then tree:add_proto_expert_info(experts.cut) end
  add_fields(tree, packet.fields, "")
  for _, message in ipairs(packet.messages) do
    add_fields(tree:add(fields.message, message.name), message.fields, message.name .. ".")
  end
end

local function describe(packet)
  local room = INFO_WIDTH
  local function with_fields(text, list)
    for _, field in ipairs(list) do
      local pair = " " .. field.path .. "=" .. field.value
      if #pair > room then return text .. " ..." end
      text, room = text .. pair, room - #pair
    end
    return text
  end
  local parts = {}
  for index, message in ipairs(packet.messages) do
    parts[index] = index > INFO_MESSAGES and "..." or with_fields(message.name, message.fields)
    if index > INFO_MESSAGES then break end
  end
  if #parts == 0 then return with_fields(packet.values.kind or "", packet.fields) end
  return table.concat(parts, ", ")
end

local function set_columns(columns, packet)
  local values = packet.values
  if values.protocol then
    columns.protocol:clear_fence()
    columns.protocol:set(values.protocol)
    columns.info:clear_fence()
    columns.info:set(describe(packet))
  end
  if values.error then columns.info:prepend("[malformed] ") end
  if values.name then columns.info:prepend("<" .. values.name .. "> ") end
  if values.reason then
    columns.info:prepend("[" .. values.verdict .. ": " .. values.reason .. "] ")
  end
end

function tollbridge.dissector(_, pinfo, tree)
  local packet = parse()
  if packet then
    add_tree(tree, packet)
    set_columns(pinfo.cols, packet)
  end
end

register_postdissector(tollbridge)

-- Masks words in OpenTTD's chat. The route's decoder is schemas/openttd.yaml.
--
-- params:
--   words  the words to mask, in ASCII letters of any case

local banned = {}
for _, word in ipairs(params.words) do banned[word:lower()] = true end

local function mask(word) return banned[word:lower()] and ("*"):rep(#word) end

---@param message Message
function on_message(message)
  if message.name ~= "Chat" then return end
  local text = message.fields.text:gsub("%a+", mask)
  if text ~= message.fields.text then message:set("text", text) end
end

-- Makes `http.request`, which suspends the coroutine that `on_connect` runs in.

---@type fun(settings: table): true?, string?
local start = ...
local yield, isyieldable = coroutine.yield, coroutine.isyieldable

---@param settings table
---@return table? response
---@return string? why
return function(settings)
  if not isyieldable() then
    error("http.request can wait only in on_connect, and not inside gsub or sort; use http.send")
  end
  local started, why = start(settings)
  if not started then return nil, why end
  return yield()
end

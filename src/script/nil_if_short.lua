-- Returns the function that turns the results of `pcall(string.unpack, ...)` into those of
-- `packet:unpack`: nil if the data is too short, and an error if the format is wrong.

---@param ok boolean
return function(ok, ...)
  if ok then return ... end
  local thrown = ...
  for _, sign in ipairs { "too short", "out of string", "unfinished string", "does not fit" } do
    if string.find(thrown, sign, 1, true) then return nil end
  end
  error(thrown, 0)
end

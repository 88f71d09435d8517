-- Tags the session with its link figures once a second, to six digits.

---@param session Session
function on_tick(session)
  for _, side in ipairs { "client", "server" } do
    local link, figures = session.link[side], {}
    for _, name in ipairs { "rtt", "jitter", "loss", "reordered", "duplicates", "longest_gap" } do
      figures[#figures + 1] = link[name] and ("%.6g"):format(link[name]) or "nil"
    end
    session:tag(side, table.concat(figures, " "))
  end
end

-- Other work than the training's: shortest paths, edit distances, and writing and reading records.
local function shortest(side)
  local distance, queue, head = { [0] = 0 }, { 0 }, 1
  while queue[head] do
    local at = queue[head]
    head = head + 1
    for _, to in ipairs({ at + 1, at - 1, at + side, at - side }) do
      if to >= 0 and to < side * side and to * 7919 % 11 ~= 3 and not distance[to] then
        distance[to] = distance[at] + 1
        queue[#queue + 1] = to
      end
    end
  end
  return #queue
end

local function edits(a, b)
  local above = {}
  for j = 0, #b do above[j] = j end
  for i = 1, #a do
    local row = { [0] = i }
    for j = 1, #b do
      row[j] = math.min(above[j] + 1, row[j - 1] + 1, above[j - 1] + (a:byte(i) == b:byte(j) and 0 or 1))
    end
    above = row
  end
  return above[#b]
end

local function written(value)
  if type(value) ~= "table" then return tostring(value) end
  local parts = {}
  for key, field in pairs(value) do parts[#parts + 1] = key .. "=" .. written(field) end
  table.sort(parts)
  return "{" .. table.concat(parts, ",") .. "}"
end

local sum = shortest(600) + edits(("kitten on a mat "):rep(70), ("sitting in a hat "):rep(70))
for id = 1, 40000 do
  local text = written({ id = id, name = "n" .. id % 100, place = { x = id // 3, y = id % 17 } })
  for number in text:gmatch("=(%d+)") do sum = sum + tonumber(number) end
end
print(sum)

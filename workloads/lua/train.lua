-- Calls, tables, strings and arithmetic, for the given number of rounds.
local function tree(depth)
  return depth == 0 and {} or { tree(depth - 1), tree(depth - 1) }
end
local function size(node)
  return node[1] and 1 + size(node[1]) + size(node[2]) or 1
end

local Point = {}
Point.__index = Point
function Point:moved(x, y)
  return setmetatable({ x = self.x * 0.5 + x, y = self.y - y / 3 }, Point)
end

local sum = 0
for round = 1, tonumber((...)) do
  sum = sum + size(tree(13))
  local words, counts = {}, {}
  for i = 1, 8000 do words[#words + 1] = ("w%d"):format((i * i + round) % 997) end
  for word in table.concat(words, " "):gmatch("%w+") do counts[word] = (counts[word] or 0) + 1 end
  table.sort(words, function(a, b) return counts[a] < counts[b] end)
  for _, count in pairs(counts) do sum = sum + count end
  local point = setmetatable({ x = 0, y = 0 }, Point)
  for i = 1, 20000 do point = point:moved(i % 7, math.sqrt(i)) end
  local composite = {}
  for i = 2, 50000 do
    if not composite[i] then
      for j = i * i, 50000, i do composite[j] = true end
    end
  end
end
print(sum)

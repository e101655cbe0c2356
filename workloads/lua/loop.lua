-- Does as many steps of the same work as its argument says.
local counts, state = {}, 1
for step = 1, tonumber(...) do
  state = (state * 1103515245 + 12345) % 2147483648
  counts[state % 1000 + 1] = step
end

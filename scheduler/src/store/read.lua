#!lua flags=no-writes
-- Makes several reads at one instant. MULTI would too, but Redis refuses it past `maxmemory`.
-- For each key, ARGV has a command, the number of its other arguments, and those. Each command gives a list.
local answers, at = {}, 1
for index, key in ipairs(KEYS) do
  local command, first, last = ARGV[at], at + 2, at + 1 + ARGV[at + 1]
  -- `unpack` takes only so many, so a long list of fields goes in parts.
  local answer = redis.call(command, key, unpack(ARGV, first, math.min(first + 3999, last)))
  for from = first + 4000, last, 4000 do
    for _, value in ipairs(redis.call(command, key, unpack(ARGV, from, math.min(from + 3999, last)))) do
      answer[#answer + 1] = value
    end
  end
  answers[index], at = answer, last + 1
end
return answers

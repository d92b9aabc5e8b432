#!lua
-- Adds chunks to the logs of runs, each once. A log is a sorted set: entries have rising scores, and what the script
-- has to remember has negative ones.
-- KEYS are the runs by their last write, their sizes, and then a log for each chunk. ARGV is the time in milliseconds,
-- the most bytes of one log, and then for each chunk its run, attempt, number, 1 if a later one may replace it, the
-- numbers that it replaces, and its entry.
-- Returns the bytes of all logs.
local now, most = tonumber(ARGV[1]), tonumber(ARGV[2])
local function recall(log, name) return -(tonumber(redis.call('ZSCORE', log, name)) or 0) end
local function digits(number) return string.format('%d', number) end

local all = 0
for chunk = 1, #KEYS - 2 do
  local log = KEYS[chunk + 2]
  local run, attempt, number, passing, replaces, entry = unpack(ARGV, chunk * 6 - 3, chunk * 6 + 2)
  local before = tonumber(redis.call('HGET', KEYS[2], run)) or 0
  if before == 0 or before < most and recall(log, attempt) < tonumber(number) then
    local added = #entry + (before == 0 and 900 or 200)
    for old in string.gmatch(replaces, '%d+') do
      local score = digits(recall(log, attempt .. '/' .. old))
      for _, gone in ipairs(redis.call('ZRANGEBYSCORE', log, score, score)) do added = added - #gone - 200 end
      redis.call('ZREMRANGEBYSCORE', log, score, score)
      redis.call('ZREM', log, attempt .. '/' .. old)
    end
    local score = math.max(before == 0 and 0 or recall(log, 'last') + 1, now * 1000)
    local place = digits(score)
    redis.call('ZADD', log, place, entry, '-' .. place, 'last', '-' .. number, attempt)
    if passing == '1' then redis.call('ZADD', log, '-' .. place, attempt .. '/' .. number) end
    if before + added >= most then redis.call('ZADD', log, digits(score + 1), 'full') end
    redis.call('HSET', KEYS[2], run, digits(before + added))
    redis.call('ZADD', KEYS[1], ARGV[1], run)
    all = all + added
  end
end
return redis.call('HINCRBY', KEYS[2], 'all', digits(all))

#!lua
-- Adds chunks to the logs of runs, each once. A log is a sorted set: entries have rising scores, and what the script
-- has to remember has negative ones.
-- KEYS are the runs by their last write, their sizes, and then a log for each chunk. ARGV is the time in milliseconds,
-- the most bytes of one log, and then for each chunk its run, attempt, number, 1 if a later one may replace it, the
-- numbers that it replaces, and its entry.
-- Returns the bytes of all logs.
local now, most = tonumber(ARGV[1]), tonumber(ARGV[2])
local function recall(log, name) return -(tonumber(redis.call('ZSCORE', log, name)) or 0) end
local function remember(log, name, number) redis.call('ZADD', log, string.format('%d', -number), name) end

for chunk = 1, #KEYS - 2 do
  local log = KEYS[chunk + 2]
  local run, attempt, number, passing, replaces, entry = unpack(ARGV, chunk * 6 - 3, chunk * 6 + 2)
  local before = tonumber(redis.call('HGET', KEYS[2], run)) or 0
  if before < most and recall(log, attempt) < tonumber(number) then
    local added = #entry + (before == 0 and 900 or 200)
    for old in string.gmatch(replaces, '%d+') do
      local score = string.format('%d', recall(log, attempt .. '/' .. old))
      for _, gone in ipairs(redis.call('ZRANGEBYSCORE', log, score, score)) do added = added - #gone - 200 end
      redis.call('ZREMRANGEBYSCORE', log, score, score)
      redis.call('ZREM', log, attempt .. '/' .. old)
    end
    local score = math.max(recall(log, 'last') + 1, now * 1000)
    redis.call('ZADD', log, string.format('%d', score), entry)
    remember(log, 'last', score)
    remember(log, attempt, tonumber(number))
    if passing == '1' then remember(log, attempt .. '/' .. number, score) end
    if before + added >= most then redis.call('ZADD', log, string.format('%d', score + 1), 'full') end
    redis.call('HINCRBY', KEYS[2], run, string.format('%d', added))
    redis.call('HINCRBY', KEYS[2], 'all', string.format('%d', added))
    redis.call('ZADD', KEYS[1], ARGV[1], run)
  end
end
return tonumber(redis.call('HGET', KEYS[2], 'all')) or 0

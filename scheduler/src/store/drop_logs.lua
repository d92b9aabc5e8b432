#!lua flags=allow-oom
-- Drops logs, oldest first, for as long as they are too old or all logs are too large.
-- KEYS are the runs by their last write, their sizes, and then the logs. ARGV is the oldest time to keep, the most
-- bytes of all logs, and then the run of each log.
-- Returns how many it dropped.
for index = 3, #KEYS do
  local run = ARGV[index]
  local written = tonumber(redis.call('ZSCORE', KEYS[1], run)) or 0
  if written >= tonumber(ARGV[1]) and (tonumber(redis.call('HGET', KEYS[2], 'all')) or 0) <= tonumber(ARGV[2]) then
    return index - 3
  end
  redis.call('HINCRBY', KEYS[2], 'all', string.format('%d', 0 - (redis.call('HGET', KEYS[2], run) or 0)))
  redis.call('HDEL', KEYS[2], run)
  redis.call('ZREM', KEYS[1], run)
  redis.call('UNLINK', KEYS[index])
end
return #KEYS - 2

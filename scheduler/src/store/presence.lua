#!lua flags=allow-oom
-- Notes whether a replica wants leases, and lists those that do. The first replica also fixes the set-up.
-- KEYS are the meta hash and the replicas. ARGV is the format, the number of partitions, the replica, 1 if it wants
-- leases, and the milliseconds for which that holds.
-- Returns the stored format and partitions, the seconds and microseconds of TIME, and the replicas.
redis.call('HSETNX', KEYS[1], 'format', ARGV[1])
redis.call('HSETNX', KEYS[1], 'partitions', ARGV[2])
local meta = redis.call('HMGET', KEYS[1], 'format', 'partitions')
local time = redis.call('TIME')
if meta[1] ~= ARGV[1] then return { meta[1], meta[2], time[1], time[2], {} } end

local now = time[1] * 1000 + math.floor(time[2] / 1000)
redis.call('ZREMRANGEBYSCORE', KEYS[2], '-inf', string.format('%d', now - ARGV[5]))
redis.call('ZREMRANGEBYSCORE', KEYS[2], string.format('%d', now + ARGV[5]), '+inf')
if ARGV[4] == '1' then
  redis.call('ZADD', KEYS[2], string.format('%d', now), ARGV[3])
else
  redis.call('ZREM', KEYS[2], ARGV[3])
end
return { meta[1], meta[2], time[1], time[2], redis.call('ZRANGE', KEYS[2], 0, -1) }

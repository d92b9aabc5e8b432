-- Applies a holder's writes once, and renews its lease by raising the commit number.
-- KEYS[1] is the lease. ARGV is the owner, this commit's number, 1 to release the lease, and then the writes.
-- Returns 1 if the writes are in place, and 0 if the caller does not hold the lease.
local lease = redis.call('HMGET', KEYS[1], 'owner', 'commit')
if lease[1] ~= ARGV[1] then return 0 end
if lease[2] == ARGV[2] then
  -- WAIT covers a repeat only if it writes.
  redis.call('HINCRBY', KEYS[1], 'repeats', '1')
  return 1
end
if tonumber(lease[2]) + 1 ~= tonumber(ARGV[2]) then return 0 end

write(4)
redis.call('HSET', KEYS[1], 'commit', ARGV[2])
if ARGV[3] == '1' then redis.call('HDEL', KEYS[1], 'owner', 'replica') end
return 1

#!lua flags=allow-oom
-- Takes a lease that has not changed since the caller saw it.
-- KEYS[1] is the lease. ARGV is the owner seen (0 for none), the commit number seen, the new owner, its replica,
-- and the next commit number.
-- Returns 1 if the caller holds the lease, also on a repeat, and 0 if not.
local lease = redis.call('HMGET', KEYS[1], 'owner', 'commit')
if lease[1] == ARGV[3] then
  -- WAIT covers a repeat only if it writes.
  redis.call('HINCRBY', KEYS[1], 'repeats', '1')
  return 1
end
if (lease[1] or '0') ~= ARGV[1] or (lease[2] or '0') ~= ARGV[2] then return 0 end
redis.call('HSET', KEYS[1], 'owner', ARGV[3], 'replica', ARGV[4], 'commit', ARGV[5])
return 1

#!lua flags=allow-oom
-- Carries out the commands in ARGV from `at` on. Each is its name, the index of its key, the number of its arguments,
-- and those.
local function write(at)
  while at <= #ARGV do
    local last = at + 2 + tonumber(ARGV[at + 2])
    redis.call(ARGV[at], KEYS[tonumber(ARGV[at + 1])], unpack(ARGV, at + 3, last))
    at = last + 1
  end
end

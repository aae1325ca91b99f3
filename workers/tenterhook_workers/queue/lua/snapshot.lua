#!lua flags=no-writes
-- ARGV: prefix.
return snapshot()

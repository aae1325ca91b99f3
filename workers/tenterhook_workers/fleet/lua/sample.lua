#!lua flags=allow-oom
-- Adds to the timeline. ARGV: prefix, a sample (see samples.py).
redis.call('XADD', TIMELINE, 'MAXLEN', SUMMARY_MS / SAMPLE_MS, '*', 'sample', ARGV[2])
keep(TIMELINE)

-- Every query, newest first
SELECT * FROM query_history ORDER BY time DESC, sample;

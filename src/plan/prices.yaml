# US dollars in us-east-1, for provisioned streams and on-demand tables. They come from public secondary sources, not
# from AWS's own pages: compare them with the prices of your region.
shard_hour: 0.015
million_put_units: 0.014 # a unit is 25 KB, rounded up for each record
fan_out_shard_hour: 0.015
fan_out_gb: 0.013
extended_retention_shard_hour: 0.02 # past 24 hours
long_term_gb_month: 0.023 # past 7 days
archive_gb_month: 0.023
million_table_writes: 0.625
million_table_reads: 0.125

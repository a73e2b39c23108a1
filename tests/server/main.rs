//! Tests of the `shardgate` binary through its ports. A second shardgate, in rehearsal, stands in for Kinesis.

mod admin;
mod bad_input;
mod compaction;
mod consumer_groups;
mod differential;
mod disk;
mod fetch_sessions;
mod gateway_adoption;
mod gateway_faults;
mod gateway_resharding;
mod groups;
mod kinesis_api;
mod kinesis_data;
mod kinesis_sdk;
mod lag;
mod overload;
mod records;
mod rehearsal;
mod reload;
mod rights;
mod security;
mod startup;
mod support;
mod transactions;
mod versions;

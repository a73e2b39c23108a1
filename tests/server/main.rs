//! Tests of the `shardgate` binary through its ports. A second shardgate, in rehearsal, stands in for Kinesis.

mod admin;
mod bad_input;
mod gateway_adoption;
mod gateway_faults;
mod gateway_resharding;
mod groups;
mod kinesis_api;
mod kinesis_data;
mod kinesis_sdk;
mod lag;
mod records;
mod rehearsal;
mod startup;
mod support;
mod versions;

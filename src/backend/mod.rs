//! The two ways in which a write becomes ordered and durable.

pub mod kinesis;
pub mod local;

/// The state space that holds one record per topic, under its name.
const TOPICS: &str = "topics";

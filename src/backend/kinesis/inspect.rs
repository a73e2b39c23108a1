//! Tells what is saved about a topic, and changes nothing.

use super::marks::Marks;
use super::record::{SavedShard, TopicRecord};
use crate::aws::kinesis::Identity;
use crate::error::Result;
use crate::state::State;
use crate::types::Timestamp;

pub struct Saved {
    pub stream: String,
    pub identity: Identity,
    pub is_owned: bool,
    pub partitions: u32,
    /// Every record that arrived before this has been numbered.
    pub read_up_to: Option<Timestamp>,
}

pub async fn inspect(state: &State, topic: &str) -> Result<Option<Saved>> {
    let Some(TopicRecord::Bound(binding)) = state.load(&TopicRecord::key(topic)).await?.map(|item| item.value) else {
        return Ok(None);
    };
    let mut unfinished = Vec::new();
    for (_, shard) in state.load_all::<SavedShard>(&SavedShard::space(binding.id)).await? {
        unfinished.extend(
            Marks::new(state.clone(), binding.id, shard.value.id).newest().await?.filter(|mark| !mark.is_final),
        );
    }
    Ok(Some(Saved {
        stream: binding.stream,
        identity: binding.identity,
        is_owned: binding.is_owned,
        partitions: binding.layout.partition_count(),
        read_up_to: unfinished.iter().map(|mark| mark.read_up_to).min(),
    }))
}

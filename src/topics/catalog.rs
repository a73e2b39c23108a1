//! The topics that exist now, by name and by id.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use dashmap::DashMap;

use super::{Topic, internal};
use crate::types::TopicId;

/// Holds snapshots. A change to a topic replaces its snapshot.
#[derive(Default)]
pub struct Catalog {
    by_name: DashMap<String, Arc<Topic>>,
    by_id: DashMap<TopicId, Arc<Topic>>,
    version: AtomicU64,
}

impl Catalog {
    pub fn get(&self, name: &str) -> Option<Arc<Topic>> {
        self.by_name.get(name).map(|topic| topic.clone())
    }

    pub fn get_by_id(&self, id: TopicId) -> Option<Arc<Topic>> {
        self.by_id.get(&id).map(|topic| topic.clone())
    }

    /// The users' topics, in order of name.
    pub fn all(&self) -> Vec<Arc<Topic>> {
        self.all_with_internal().into_iter().filter(|topic| !topic.is_internal()).collect()
    }

    /// As in Kafka, the internal topic appears once groups are in use.
    pub fn show_internal(&self) {
        if !self.by_name.contains_key(internal::NAME) {
            self.publish(internal::topic());
        }
    }

    pub fn all_with_internal(&self) -> Vec<Arc<Topic>> {
        let mut topics: Vec<_> = self.by_name.iter().map(|topic| topic.clone()).collect();
        topics.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        topics
    }

    /// Rises after a topic has come, gone or grown.
    pub fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    pub fn partition_count(&self) -> u32 {
        self.by_id.iter().filter(|topic| !topic.is_internal()).map(|topic| topic.partitions).sum()
    }

    pub fn publish(&self, topic: Topic) {
        let topic = Arc::new(topic);
        self.by_id.insert(topic.id, topic.clone());
        let old = self.by_name.insert(topic.name.clone(), topic.clone());
        if old.is_none_or(|old| old.partitions != topic.partitions) {
            self.version.fetch_add(1, Ordering::Release);
        }
    }

    pub fn withdraw(&self, id: TopicId) {
        if let Some((_, topic)) = self.by_id.remove(&id) {
            self.by_name.remove(&topic.name);
            self.version.fetch_add(1, Ordering::Release);
        }
    }

    /// Lets go of every topic. Their stores refer back to the catalog, so nothing else would free them.
    pub fn clear(&self) {
        self.by_name.clear();
        self.by_id.clear();
    }
}

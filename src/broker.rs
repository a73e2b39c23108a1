//! Everything that a protocol front end serves. It holds no wire types.

use std::path::PathBuf;
use std::sync::Arc;

use crate::clock::Clock;
use crate::error::Result;
use crate::groups::Groups;
use crate::producer_ids::ProducerIds;
use crate::topics::{Topic, Topics};
use crate::transactions::Transactions;

pub struct Broker {
    pub cluster_id: String,
    pub topics: Arc<Topics>,
    pub groups: Arc<Groups>,
    pub producer_ids: Arc<ProducerIds>,
    pub transactions: Arc<Transactions>,
    pub clock: Clock,
    pub data_dir: PathBuf,
}

impl Broker {
    /// Deletes a topic, and every group's commits on it.
    pub async fn delete_topic(&self, topic: &Topic) -> Result<()> {
        self.topics.delete(topic).await?;
        self.groups.forget_topic(topic.id);
        Ok(())
    }
}

//! How far a delivery has come, as the state store has it.

use serde::{Deserialize, Serialize};

use super::Spec;
use crate::checkpoints::Offsets;
use crate::error::Result;
use crate::state::{Key, State, Version};
use crate::types::TopicId;

const SPACE: &str = "deliveries";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub topic: TopicId,
    /// Every record below these has been delivered.
    pub offsets: Offsets,
    pub intent: Option<Intent>,
}

/// Saved before a buffer's objects are written. After a crash the same records go to the same names again.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Intent {
    pub id: uuid::Uuid,
    /// Where the buffer ends, in the partitions that it has records of.
    pub until: Offsets,
    /// The objects that may exist. One that the next attempt does not write is removed.
    pub names: Vec<String>,
}

pub struct Book {
    state: State,
    key: Key,
    version: Option<Version>,
    pub progress: Progress,
}

impl Book {
    /// A delivery stream never takes the place of a delivery that is left out of the config for now.
    pub fn key(spec: &Spec) -> Key {
        Key::new(SPACE, if spec.is_created { format!("firehose/{}", spec.name) } else { spec.name.clone() })
    }

    /// Where there is no progress on this very topic, `begin` says where to start.
    pub async fn open(
        state: State,
        spec: &Spec,
        topic: TopicId,
        begin: impl Future<Output = Result<Offsets>>,
    ) -> Result<Self> {
        let (key, saved) = (Self::key(spec), state.load::<Progress>(&Self::key(spec)).await?);
        let version = saved.as_ref().map(|item| item.version);
        let progress = match saved.map(|item| item.value) {
            Some(progress) if progress.topic == topic => return Ok(Self { state, key, version, progress }),
            // All of a topic that has been made anew is news.
            Some(_) => Progress { topic, offsets: Offsets::new(), intent: None },
            None => Progress { topic, offsets: begin.await?, intent: None },
        };
        let mut book = Self { state, key, version, progress };
        book.save().await.map(|()| book)
    }

    /// After an error the book must be opened again.
    pub async fn save(&mut self) -> Result<()> {
        self.version = Some(self.state.save(&self.key, &self.progress, self.version.into()).await?);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::{Offset, PartitionId};

    #[test]
    fn progress_is_read_as_format_2_saved_it() {
        let at = |offset| Offsets::from([(PartitionId(1), Offset(offset))]);
        let intent = Some(Intent { id: uuid::Uuid::from_u128(8), until: at(5), names: vec!["a/b".into()] });
        crate::stored::assert_released(
            "ApPEEAAAAAAAAAAAAAAAAAAAAAeBAQKTxBAAAAAAAAAAAAAAAAAAAAAIgQEFkaNhL2KeQGE0",
            &Progress { topic: TopicId(uuid::Uuid::from_u128(7)), offsets: at(2), intent },
        );
    }
}

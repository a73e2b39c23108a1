//! The control batch that ends a producer's transaction in one partition.

use serde::{Deserialize, Serialize};

use super::{
    Batch, BatchBuilder, CONTROL, FLAGS_AT, HEADER_BYTES, PRODUCER_EPOCH_AT, PRODUCER_ID_AT, Records, TRANSACTIONAL,
    put, seal,
};
use crate::types::Timestamp;

/// A version and the coordinator's epoch, both 0.
const VALUE: [u8; 6] = [0; 6];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Decision {
    Abort = 0,
    Commit = 1,
}

impl Decision {
    /// A version and the kind of marker.
    fn key(self) -> [u8; 4] {
        [0, 0, 0, self as u8]
    }
}

impl Batch {
    pub fn marker(producer_id: i64, epoch: i16, decision: Decision, time: Timestamp) -> Self {
        let mut builder = BatchBuilder::new(time);
        builder.push(Some(&decision.key()), &VALUE);
        let mut bytes = Vec::from(builder.finish().0);
        bytes[FLAGS_AT] = TRANSACTIONAL | CONTROL;
        put(&mut bytes, PRODUCER_ID_AT, producer_id.to_be_bytes());
        put(&mut bytes, PRODUCER_EPOCH_AT, epoch.to_be_bytes());
        seal(&mut bytes);
        Self(bytes.into())
    }

    /// None unless the batch is a marker.
    pub fn decision(&self) -> Option<Decision> {
        let record = self.is_control().then(|| Records::new(&self.0[HEADER_BYTES..]).next())??.ok()?;
        [Decision::Abort, Decision::Commit].into_iter().find(|decision| record.key == Some(&decision.key()))
    }
}

pub fn is_control_header(header: &[u8]) -> bool {
    header.get(FLAGS_AT).is_some_and(|flags| flags & CONTROL != 0)
}

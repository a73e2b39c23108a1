//! The aborted transactions of a partition, which `read_committed` consumers must be told to pass over.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::types::Offset;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Aborted {
    pub producer: i64,
    pub first: Offset,
    pub marker: Offset,
    /// No transaction that was aborted later begins below this.
    pub stable: Offset,
}

/// In order of their markers.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Aborts(VecDeque<Aborted>);

impl Aborts {
    /// The transactions that may have records from `from` up to `to`.
    pub fn overlapping(&self, from: Offset, to: Offset) -> Vec<Aborted> {
        let mut found = Vec::new();
        for aborted in self.ending_from(from) {
            found.extend((aborted.first < to).then_some(aborted));
            if aborted.stable >= to {
                break;
            }
        }
        found
    }

    /// The transactions whose markers lie from `from` up to `to`.
    pub fn ending_in(&self, from: Offset, to: Offset) -> Vec<Aborted> {
        self.ending_from(from).take_while(|aborted| aborted.marker < to).copied().collect()
    }

    pub fn forget_below(&mut self, offset: Offset) {
        self.0.drain(..self.0.partition_point(|aborted| aborted.marker < offset));
    }

    fn ending_from(&self, offset: Offset) -> impl Iterator<Item = &Aborted> {
        self.0.range(self.0.partition_point(|aborted| aborted.marker < offset)..)
    }
}

/// They may come in any order. One that is already known is passed over.
impl Extend<Aborted> for Aborts {
    fn extend<I: IntoIterator<Item = Aborted>>(&mut self, aborts: I) {
        for aborted in aborts {
            if let Err(place) = self.0.binary_search_by_key(&aborted.marker, |known| known.marker) {
                self.0.insert(place, aborted);
            }
        }
    }
}

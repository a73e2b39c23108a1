//! What the clients were told and what they read, and the anomalies to look for in that.

use std::collections::BTreeMap;

pub type Tally = BTreeMap<&'static str, usize>;
/// A partition and an offset.
pub type Place = (i32, i64);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    /// Acknowledged, at this place if the writer was told one.
    Stored(Option<Place>),
    Refused,
    Aborted,
    Unknown,
}

/// A record's value is its writer's name and its number.
pub type Value = (String, u32);

#[derive(Default)]
pub struct History {
    pub fates: BTreeMap<Value, Fate>,
    /// Every record that any consumer has ever been given.
    pub seen: BTreeMap<Place, Value>,
    /// The whole topic, as it was read last.
    pub log: BTreeMap<Place, Value>,
    /// What the transactions' group has committed in the end: the number of the last one that took effect.
    pub transaction_offset: Option<i64>,
    pub findings: Vec<String>,
}

impl History {
    pub fn see(&mut self, place: Place, value: Value) {
        if let Some(other) = self.seen.insert(place, value.clone()).filter(|other| *other != value) {
            self.findings.push(format!("an offset with two records: {place:?} held {other:?}, and then {value:?}"));
        }
    }

    pub fn check(&self) -> Result<(), String> {
        self.findings.first().cloned().map_or(Ok(()), Err)?;
        let mut places: BTreeMap<&Value, Place> = BTreeMap::new();
        let mut latest: BTreeMap<(i32, &str), u32> = BTreeMap::new();
        for (&place, value) in &self.log {
            if let Some(other) = places.insert(value, place) {
                return Err(format!("a repeated write: {value:?} is at {other:?} and {place:?}"));
            }
            // A writer that has given up on a record has no claim on where it lands.
            if self.fates[value] != Fate::Unknown && latest.insert((place.0, &value.0), value.1) > Some(value.1) {
                return Err(format!("reordering: {value:?} at {place:?} follows a later record"));
            }
        }
        for (place, value) in &self.seen {
            match self.fates[value] {
                Fate::Aborted => return Err(format!("an aborted read: {value:?} at {place:?}")),
                Fate::Refused => {
                    return Err(format!("an unknown outcome reported as failure: {value:?} is at {place:?}"));
                }
                _ if places.get(value) != Some(place) => {
                    return Err(format!("a lost write: {value:?} was read at {place:?}"));
                }
                _ => {}
            }
        }
        for (value, fate) in &self.fates {
            if let Fate::Stored(told) = *fate
                && places.get(value).is_none_or(|&found| told.is_some_and(|told| told != found))
            {
                return Err(format!(
                    "a lost write: {value:?} was acknowledged at {told:?}, and is at {:?}",
                    places.get(value)
                ));
            }
        }
        let halves = |name: &str| {
            places.keys().filter(|value| value.0 == name).map(|value| i64::from(value.1)).collect::<Vec<_>>()
        };
        let (first, second) = (halves("first-half"), halves("second-half"));
        match first == second && first.last().copied() == self.transaction_offset {
            true => Ok(()),
            false => {
                Err(format!("a torn transaction: {first:?}, {second:?} and the offset {:?}", self.transaction_offset))
            }
        }
    }

    pub fn tally(&self) -> Tally {
        let mut tally = Tally::new();
        for (value, fate) in &self.fates {
            let name = match fate {
                Fate::Stored(_) if value.0.ends_with("half") => "committed",
                Fate::Stored(_) => "acknowledged",
                Fate::Refused => "refused",
                Fate::Aborted => "aborted",
                Fate::Unknown => "unknown",
            };
            *tally.entry(name).or_default() += 1;
        }
        tally
    }
}

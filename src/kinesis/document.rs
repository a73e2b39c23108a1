//! Replies that are built as a tree. The data calls have typed replies instead, which are quicker.

use serde::{Serialize, Serializer};

use super::wire::Time;
use crate::types::{ShardId, Timestamp};

#[derive(Debug, Clone)]
pub enum Document {
    /// A member that is left out, as AWS leaves out what it has no value for.
    Absent,
    Boolean(bool),
    Number(u64),
    Text(String),
    Time(Timestamp),
    List(Vec<Self>),
    Map(Vec<(&'static str, Self)>),
}

macro_rules! document {
    ($($name:literal: $value:expr),* $(,)?) => {
        $crate::kinesis::document::Document::Map(vec![$(($name, $value.into())),*])
    };
}
pub(super) use document;

impl Document {
    /// The members of both maps.
    pub fn and(self, more: Self) -> Self {
        match (self, more) {
            (Self::Map(members), Self::Map(more)) => Self::Map([members, more].concat()),
            (this, _) => this,
        }
    }

    pub fn list<T: Into<Self>>(items: impl IntoIterator<Item = T>) -> Self {
        Self::List(items.into_iter().map(T::into).collect())
    }
}

impl Serialize for Document {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Absent => serializer.serialize_none(),
            Self::Boolean(value) => value.serialize(serializer),
            Self::Number(value) => value.serialize(serializer),
            Self::Text(value) => value.serialize(serializer),
            Self::Time(value) => Time(*value).serialize(serializer),
            Self::List(items) => items.serialize(serializer),
            Self::Map(members) => {
                let present: Vec<_> = members.iter().filter(|(_, value)| !matches!(value, Self::Absent)).collect();
                serializer.collect_map(present.into_iter().map(|(name, value)| (name, value)))
            }
        }
    }
}

macro_rules! conversions {
    ($($from:ty => |$value:ident| $document:expr;)*) => {$(
        impl From<$from> for Document {
            fn from($value: $from) -> Self {
                $document
            }
        }
    )*};
}

conversions! {
    bool => |value| Self::Boolean(value);
    u32 => |value| Self::Number(value.into());
    usize => |value| Self::Number(value as u64);
    String => |value| Self::Text(value);
    &String => |value| Self::Text(value.clone());
    &str => |value| Self::Text(value.into());
    ShardId => |value| Self::Text(value.to_string());
    Timestamp => |value| Self::Time(value);
}

impl<T: Into<Document>> From<Option<T>> for Document {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Absent, T::into)
    }
}

//! Reads YAML as people write it: keys in any letter case, and every error at the line of its cause.

use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::str::FromStr;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{DeserializeSeed, Error, IntoDeserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// A mapping in the file.
pub(super) trait Section: Sized {
    /// What the file should have here.
    const EXPECTED: &str;

    /// Checks the keys against each other.
    fn check(&self) -> Result<(), String> {
        Ok(())
    }

    /// Reads the short form, for a section that has one.
    fn from_text(_text: &str) -> Option<Result<Self, String>> {
        None
    }
}

/// A section with its keys folded to lower case, and checked while the parser still knows where it is.
#[derive(Debug, Clone, Default)]
pub(super) struct Checked<T>(pub(super) T);

/// One section, or a list of them.
#[derive(Debug, Clone)]
pub(super) struct OneOrMore<T>(pub(super) Vec<T>);

/// A scalar that is read by its type's `FromStr`.
#[derive(Debug, Clone)]
pub(super) struct Parsed<T>(pub(super) T);

/// One name, or a list of them.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(from = "OneOrMore<Name>")]
pub(super) struct Names(pub(super) Vec<String>);

#[derive(Deserialize)]
struct Name(String);

impl Section for Name {
    const EXPECTED: &str = "a name, or a list of names";

    fn from_text(text: &str) -> Option<Result<Self, String>> {
        Some(Ok(Self(text.into())))
    }
}

impl From<OneOrMore<Name>> for Names {
    fn from(names: OneOrMore<Name>) -> Self {
        Self(names.0.into_iter().map(|name| name.0).collect())
    }
}

/// One of an enum's names.
#[derive(Debug, Clone, Copy)]
pub(super) struct Choice<T>(pub(super) T);

impl<'de, T: Section + Deserialize<'de>> Deserialize<'de> for Checked<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut one = deserializer.deserialize_any(Sections { allows_list: false, section: PhantomData })?;
        Ok(Self(one.remove(0)))
    }
}

impl<'de, T: Section + Deserialize<'de>> Deserialize<'de> for OneOrMore<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Sections { allows_list: true, section: PhantomData }).map(Self)
    }
}

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer
            .deserialize_str(Text(|text: &str| text.parse().map(Self).map_err(|error: T::Err| error.to_string())))
    }
}

impl<'de, T: FromStr + strum::VariantNames> Deserialize<'de> for Choice<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let unknown = |text: &str| format!("'{text}' is not supported: expected {}", T::VARIANTS.join(" or "));
        deserializer.deserialize_str(Text(|text: &str| text.trim().parse().map(Self).map_err(|_| unknown(text))))
    }
}

struct Sections<T> {
    allows_list: bool,
    section: PhantomData<T>,
}

impl<'de, T: Section + Deserialize<'de>> Visitor<'de> for Sections<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(T::EXPECTED)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Vec<T>, A::Error> {
        let section = T::deserialize(MapAccessDeserializer::new(Folded(map)))?;
        section.check().map(|()| vec![section]).map_err(Error::custom)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Vec<T>, E> {
        let section = T::from_text(text).ok_or_else(|| E::custom(format!("expected {}, not '{text}'", T::EXPECTED)))?;
        Ok(vec![section.map_err(E::custom)?])
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<Vec<T>, E> {
        self.visit_str(&value.to_string())
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<Vec<T>, E> {
        self.visit_str(&value.to_string())
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<Vec<T>, E> {
        self.visit_str(&value.to_string())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Vec<T>, A::Error> {
        if !self.allows_list {
            return Err(Error::custom(format!("expected {}, not a list", T::EXPECTED)));
        }
        let sections = Vec::<Checked<T>>::deserialize(SeqAccessDeserializer::new(list))?;
        Ok(sections.into_iter().map(|section| section.0).collect())
    }
}

struct Text<F>(F);

impl<T, F: FnOnce(&str) -> Result<T, String>> Visitor<'_> for Text<F> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a single value")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
        self.0(text).map_err(E::custom)
    }
}

struct Folded<T>(T);

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Folded<A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, A::Error> {
        self.0.next_key_seed(Folded(seed))
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.0.next_value_seed(seed)
    }
}

impl<'de, K: DeserializeSeed<'de>> DeserializeSeed<'de> for Folded<K> {
    type Value = K::Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<K::Value, D::Error> {
        deserializer.deserialize_str(Text(|key: &str| {
            let key = key.trim().to_lowercase().into_deserializer();
            self.0.deserialize(key).map_err(|error: serde::de::value::Error| error.to_string())
        }))
    }
}

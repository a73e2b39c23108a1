//! Firehose's prefix expressions. No I/O and no clock.

use std::fmt::Write;
use std::str::FromStr;

use chrono::DateTime;
use chrono_tz::Tz;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// All that is left of a record's text in a name, so that it is one harmless piece of a path.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const RANDOM_CHARS: usize = 11;
/// Java's date letters, and chrono's.
const DATE_FIELDS: [(&str, &str); 14] = [
    ("yyyy", "%Y"),
    ("yy", "%y"),
    ("YYYY", "%G"),
    ("ww", "%V"),
    ("MM", "%m"),
    ("M", "%-m"),
    ("dd", "%d"),
    ("d", "%-d"),
    ("DDD", "%j"),
    ("HH", "%H"),
    ("H", "%-H"),
    ("mm", "%M"),
    ("ss", "%S"),
    ("SSS", "%3f"),
];

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Template(Vec<Part>);

#[derive(Debug, Clone, PartialEq, Eq)]
enum Part {
    Text(String),
    Time(&'static str),
    Random,
    ErrorType,
    Key(KeyName),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct KeyName {
    pub name: String,
    pub is_from_function: bool,
}

/// What the expressions stand for in one name.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub time: DateTime<Tz>,
    pub random: u128,
    pub error_type: &'a str,
    /// One for each of the template's keys, in their order.
    pub values: &'a [String],
}

impl Template {
    pub fn keys(&self) -> impl Iterator<Item = &KeyName> {
        self.0.iter().filter_map(|part| if let Part::Key(key) = part { Some(key) } else { None })
    }

    pub fn has_time(&self) -> bool {
        self.0.iter().any(|part| matches!(part, Part::Time(_)))
    }

    pub fn has_error_type(&self) -> bool {
        self.0.contains(&Part::ErrorType)
    }

    pub fn is_only_dated(&self) -> bool {
        self.0.iter().all(|part| matches!(part, Part::Text(_) | Part::Time(_)))
    }

    pub fn fill(&self, facts: Facts<'_>) -> String {
        let (mut out, mut values) = (String::new(), facts.values.iter());
        for part in &self.0 {
            match part {
                Part::Text(text) => out += text,
                Part::Time(field) => _ = write!(out, "{}", facts.time.format(field)),
                Part::Random => out += &format!("{:032x}", facts.random)[..RANDOM_CHARS],
                Part::ErrorType => out += facts.error_type,
                Part::Key(_) => {
                    let value = values.next().map_or("", String::as_str);
                    // A leading dot could make "..", or a folder that readers skip.
                    let rest = value.strip_prefix('.').inspect(|_| out += "%2E").unwrap_or(value);
                    out.extend(utf8_percent_encode(rest, ESCAPED));
                }
            }
        }
        out
    }
}

impl FromStr for Template {
    type Err = String;

    fn from_str(mut text: &str) -> Result<Self, String> {
        let mut parts = Vec::new();
        while let Some((before, rest)) = text.split_once("!{") {
            let (expression, after) = rest.split_once('}').ok_or("an expression lacks its closing brace")?;
            let key = |name: &str, is_from_function| Part::Key(KeyName { name: name.into(), is_from_function });
            parts.push(Part::Text(before.into()));
            match expression.split_once(':') {
                Some(("timestamp", pattern)) => parts.extend(date_parts(pattern)?),
                Some(("firehose", "random-string")) => parts.push(Part::Random),
                Some(("firehose", "error-output-type")) => parts.push(Part::ErrorType),
                Some(("partitionKeyFromQuery", name)) => parts.push(key(name, false)),
                Some(("partitionKeyFromLambda", name)) => parts.push(key(name, true)),
                _ => return Err(format!("'!{{{expression}}}' is not an expression that Firehose has")),
            }
            text = after;
        }
        parts.extend((!text.is_empty()).then(|| Part::Text(text.into())));
        Ok(Self(parts))
    }
}

fn date_parts(pattern: &str) -> Result<Vec<Part>, String> {
    let mut parts = Vec::new();
    for (piece, is_quoted) in pattern.split('\'').zip([false, true].into_iter().cycle()) {
        for run in Vec::from_iter(piece.chars()).chunk_by(|a, b| a == b).map(String::from_iter) {
            parts.push(match DATE_FIELDS.iter().find(|(letters, _)| *letters == run) {
                _ if is_quoted || !run.starts_with(|letter: char| letter.is_ascii_alphabetic()) => Part::Text(run),
                Some((_, field)) => Part::Time(field),
                None => {
                    return Err(format!(
                        "'{run}' is not supported in a date: expected {}",
                        DATE_FIELDS.map(|field| field.0).join(", ")
                    ));
                }
            });
        }
    }
    Ok(parts)
}

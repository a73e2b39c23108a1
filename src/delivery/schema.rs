//! Column types, as Hive and Glue write them.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, TimeUnit};

const MAX_DEPTH: usize = 32;

pub fn parse_type(text: &str) -> Result<DataType, String> {
    parse(text, 0).ok_or_else(|| format!("'{text}' is not a column type: expected boolean, tinyint, smallint, int, bigint, float, double, decimal(P,S), string, date, timestamp, array<T>, map<string,T> or struct<name:T,...>"))
}

fn parse(text: &str, depth: usize) -> Option<DataType> {
    let (name, inside) = match text.trim().split_once(['<', '(']) {
        Some((name, rest)) if depth < MAX_DEPTH => (name.trim(), split(rest.strip_suffix(['>', ')'])?)),
        Some(_) => return None,
        None => (text.trim(), Vec::new()),
    };
    let field = |name: &str, text: &str| Some(Field::new(name.trim(), parse(text, depth + 1)?, true));
    Some(match (&*name.to_lowercase(), &inside[..]) {
        ("boolean", []) => DataType::Boolean,
        ("tinyint", []) => DataType::Int8,
        ("smallint", []) => DataType::Int16,
        ("int" | "integer", []) => DataType::Int32,
        ("bigint", []) => DataType::Int64,
        ("float", []) => DataType::Float32,
        ("double", []) => DataType::Float64,
        ("string", []) => DataType::Utf8,
        ("date", []) => DataType::Date32,
        ("timestamp", []) => DataType::Timestamp(TimeUnit::Millisecond, None),
        ("decimal", [digits, scale]) => {
            let (digits, scale): (u8, u8) = (digits.trim().parse().ok()?, scale.trim().parse().ok()?);
            ((1..=38).contains(&digits) && scale <= digits).then_some(DataType::Decimal128(digits, scale as i8))?
        }
        ("array", [item]) => DataType::List(Arc::new(field("element", item)?)),
        ("map", [key, value]) if parse(key, depth + 1)? == DataType::Utf8 => Field::new_map(
            "",
            "key_value",
            Field::new("key", DataType::Utf8, false),
            field("value", value)?,
            false,
            true,
        )
        .data_type()
        .clone(),
        ("struct", members @ [_, ..]) => {
            let member = |member: &&str| member.split_once(':').and_then(|(name, text)| field(name, text));
            DataType::Struct(members.iter().map(member).collect::<Option<Vec<_>>>()?.into())
        }
        _ => return None,
    })
}

/// At the commas that no bracket encloses.
fn split(text: &str) -> Vec<&str> {
    let mut depth = 0;
    let is_separator = |letter: char| {
        depth += i32::from("<(".contains(letter)) - i32::from(">)".contains(letter));
        letter == ',' && depth == 0
    };
    text.split(is_separator).collect()
}

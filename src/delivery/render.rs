//! Turns a buffer into objects. No I/O and no clock.

use std::collections::BTreeMap;
use std::io::Write;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;
use uuid::Uuid;

use super::buffer::Buffer;
use super::naming::Role;
use super::record::{Failure, Record};
use super::{Pipeline, Spec};
use crate::error::Result;
use crate::types::Timestamp;

pub struct Object {
    pub name: String,
    pub body: Bytes,
}

pub struct Rendered {
    pub objects: Vec<Object>,
    /// Written last, since it tells a loader that the others are there.
    pub manifest: Option<Object>,
    pub failed: usize,
}

pub fn render(spec: &Spec, pipeline: &Pipeline, buffer: Buffer, id: Uuid, now: Timestamp) -> Result<Rendered> {
    let (Buffer { data, mut failures, backup, oldest, .. }, mut objects) = (buffer, Vec::new());
    let object = |role, oldest: Option<Timestamp>, (body, extension): (Vec<u8>, &str)| Object {
        name: pipeline.naming.name(&spec.name, &role, oldest.unwrap_or(now), id, extension),
        body: body.into(),
    };
    for (values, records) in data {
        let content = match &pipeline.convert {
            Some(conversion) => {
                conversion.write(&records, &mut failures)?.map(|body| (body, conversion.format.extension()))
            }
            None => Some(concatenate(pipeline, &records)),
        };
        objects.extend(content.map(|content| object(Role::Data(values), oldest_of(&records), content)));
    }

    let manifest = (pipeline.has_manifest && !objects.is_empty()).then(|| {
  let entry = |Object { name, body }: &Object| json!({"url": pipeline.to.location.url_of(name), "mandatory": true, "meta": {"content_length": body.len()}});
  let entries: Vec<_> = objects.iter().map(entry).collect();
  object(Role::Manifest, oldest, (json!({"entries": entries}).to_string().into(), ".manifest")) });
    objects
        .extend((!backup.is_empty()).then(|| object(Role::Backup, oldest_of(&backup), concatenate(pipeline, &backup))));

    let mut by_type: BTreeMap<&str, Vec<&Failure>> = BTreeMap::new();
    failures.iter().for_each(|failure| by_type.entry(failure.cause.error_type).or_default().push(failure));
    for (error_type, failures) in by_type {
        let lines: String = failures.iter().map(|failure| failure.document(&spec.topic, now)).collect();
        objects.push(object(
            Role::Errors(error_type),
            oldest_of(failures.iter().map(|failure| &failure.record)),
            (lines.into(), ""),
        ));
    }
    Ok(Rendered { objects, manifest, failed: failures.len() })
}

fn oldest_of<'a>(records: impl IntoIterator<Item = &'a Record>) -> Option<Timestamp> {
    records.into_iter().map(|record| record.arrival).min()
}

fn concatenate(pipeline: &Pipeline, records: &[Record]) -> (Vec<u8>, &'static str) {
    let mut body = Vec::with_capacity(records.iter().map(|record| record.data.len() + 1).sum());
    for Record { data, .. } in records {
        body.extend_from_slice(data);
        if pipeline.ends_lines && !data.ends_with(b"\n") {
            body.push(b'\n');
        }
    }
    if !pipeline.is_gzipped {
        return (body, "");
    }
    let mut encoder = GzEncoder::new(Vec::new(), Compression::new(3));
    (encoder.write_all(&body).and_then(|()| encoder.finish()).expect("writing to memory succeeds"), ".gz")
}

//! Writes a fetch reply by hand, because the protocol crate would copy every record.

use bytes::{BufMut, Bytes};
use prost::encoding::encode_varint;

use super::{FIRST_WITH_SESSIONS, FIRST_WITH_TOPIC_IDS, Fetched, Wanted};
use crate::kafka::codes::{Outcome, OutcomeExt};
use crate::kafka::wire::{Context, Reply};

const FIRST_WITH_LOG_START: i16 = 5;
const FIRST_WITH_READ_REPLICA: i16 = 11;
const FIRST_FLEXIBLE: i16 = 12;

/// Records of at least this size are sent from the buffer they were read into.
const MIN_UNCOPIED_BYTES: usize = 4 << 10;

struct Encoder {
    version: i16,
    pieces: Reply,
    out: Vec<u8>,
}

/// `session` is the id to tell the client, or why it has none.
pub(super) fn encode(context: &Context, session: &Outcome<i32>, partitions: &[(&Wanted, Outcome<Fetched>)]) -> Reply {
    let out = Vec::with_capacity(64 + 48 * partitions.len());
    let mut encoder = Encoder { version: context.version, pieces: vec![Bytes::new()], out };
    let throttle_time_ms = 0;
    encoder.out.put_i32(throttle_time_ms);
    if context.version >= FIRST_WITH_SESSIONS {
        encoder.out.put_i16(session.code());
        encoder.out.put_i32(session.as_ref().copied().unwrap_or(0));
    }
    let topics = partitions.chunk_by(|(a, _), (b, _)| a.topic == b.topic);
    encoder.length(topics.clone().count());
    topics.for_each(|partitions| encoder.topic(partitions));
    encoder.end_struct();
    let Encoder { mut pieces, out, .. } = encoder;
    pieces.extend((!out.is_empty()).then(|| out.into()));
    pieces[0] = context.begin_reply(pieces.iter().map(Bytes::len).sum(), 0).into();
    pieces
}

impl Encoder {
    fn topic(&mut self, partitions: &[(&Wanted, Outcome<Fetched>)]) {
        let (name, id) = &*partitions[0].0.topic;
        if self.version >= FIRST_WITH_TOPIC_IDS {
            self.out.put_slice(id.as_bytes());
        } else {
            match self.version >= FIRST_FLEXIBLE {
                true => self.length(name.len()),
                false => self.out.put_u16(name.len() as u16),
            }
            self.out.put_slice(name.as_bytes());
        }
        self.length(partitions.len());
        for (wanted, outcome) in partitions {
            self.out.put_i32(wanted.partition);
            self.out.put_i16(outcome.code());
            // librdkafka cannot parse a null record set, so even an error has an empty one.
            self.partition(outcome.as_ref().unwrap_or(&Fetched::NOTHING));
        }
        self.end_struct();
    }

    fn partition(&mut self, Fetched { offsets: [end, stable, start], aborted, records }: &Fetched) {
        self.out.put_i64(end.0);
        self.out.put_i64(stable.0);
        if self.version >= FIRST_WITH_LOG_START {
            self.out.put_i64(start.0);
        }
        self.length(aborted.len());
        for aborted in aborted {
            self.out.put_i64(aborted.producer);
            self.out.put_i64(aborted.first.0);
            self.end_struct();
        }
        if self.version >= FIRST_WITH_READ_REPLICA {
            let read_replica = -1;
            self.out.put_i32(read_replica);
        }
        self.length(records.len());
        match records.len() >= MIN_UNCOPIED_BYTES {
            true => self.pieces.extend([std::mem::take(&mut self.out).into(), records.clone()]),
            false => self.out.put_slice(records),
        }
        self.end_struct();
    }

    fn length(&mut self, length: usize) {
        match self.version >= FIRST_FLEXIBLE {
            true => encode_varint(length as u64 + 1, &mut self.out),
            false => self.out.put_u32(length as u32),
        }
    }

    fn end_struct(&mut self) {
        self.out.put_bytes(0, (self.version >= FIRST_FLEXIBLE).into());
    }
}

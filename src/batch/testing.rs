//! Batches for unit tests.

use super::*;

pub fn batch_of<V: AsRef<[u8]>>(timestamp: i64, values: impl IntoIterator<Item = V>) -> Batch {
    let mut builder = BatchBuilder::new(Timestamp(timestamp));
    for value in values {
        builder.push(None, value.as_ref());
    }
    builder.finish()
}

pub fn batch_from(records: &[Record<'_>]) -> Batch {
    let mut bytes = batch_of(1_000, records.iter().map(|_| "")).0[..HEADER_BYTES].to_vec();
    records.iter().for_each(|record| record.write_to(&mut bytes));
    Batch::from_uncompressed(bytes).unwrap()
}

pub fn stamped(batch: &Batch, id: i64, epoch: i16, first_sequence: i32) -> Batch {
    let mut bytes = batch.0.to_vec();
    put(&mut bytes, PRODUCER_ID_AT, id.to_be_bytes());
    put(&mut bytes, PRODUCER_EPOCH_AT, epoch.to_be_bytes());
    put(&mut bytes, BASE_SEQUENCE_AT, first_sequence.to_be_bytes());
    seal(&mut bytes);
    Batch(bytes.into())
}

pub fn values(batch: &Batch) -> Vec<Vec<u8>> {
    let records = batch.inflate(MAX_INFLATED_BYTES).unwrap();
    Records::new(&records).map(|record| record.unwrap().value.unwrap().to_vec()).collect()
}

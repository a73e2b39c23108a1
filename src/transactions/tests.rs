use super::TransactionError::{Fenced, InvalidState, NotAdded};
use super::*;
use crate::types::{PartitionId, Timestamp, TopicId};

const MINUTE: Duration = Duration::from_secs(60);
const PARTITION: TopicPartition = (TopicId(uuid::Uuid::nil()), PartitionId(0));

fn epoch(epoch: i16) -> Producer {
    Producer { id: 7, epoch }
}

fn ongoing(at: i16) -> Record {
    let mut record = Record::new(7, MINUTE, Timestamp(0));
    record.producer = epoch(at);
    record.handle_add_partitions(epoch(at), &[PARTITION], Timestamp(0)).unwrap();
    record
}

#[test]
fn a_repeated_end_is_answered_alike_and_cannot_end_the_next_transaction() {
    let mut record = ongoing(0);
    record.handle_end(epoch(0), Decision::Commit, Protocol::Second, Timestamp(0)).unwrap();
    assert_eq!(record.check_write(epoch(1), PARTITION), Err(NotAdded));
    record.handle_finished();
    assert_eq!(record.handle_end(epoch(0), Decision::Commit, Protocol::Second, Timestamp(0)), Ok(()));
    assert_eq!(record.handle_end(epoch(0), Decision::Abort, Protocol::Second, Timestamp(0)), Err(InvalidState));

    record.handle_add_partitions(epoch(1), &[PARTITION], Timestamp(0)).unwrap();
    assert_eq!(record.handle_end(epoch(0), Decision::Commit, Protocol::Second, Timestamp(0)), Err(Fenced));
    assert_eq!(record.check_write(epoch(0), PARTITION), Err(Fenced));
}

#[test]
fn a_timed_out_producer_may_recover_and_a_replaced_one_may_not() {
    let mut record = ongoing(0);
    assert!(!record.is_overdue(Timestamp(60_000)) && record.is_overdue(Timestamp(60_001)));
    record.handle_abandon();
    record.handle_finished();
    assert_eq!(record.handle_end(epoch(0), Decision::Commit, Protocol::First, Timestamp(0)), Err(Fenced));
    record.handle_init(Some(epoch(0)), MINUTE).unwrap();
    assert_eq!((record.producer, record.phase), (epoch(1), Phase::Empty));

    record.handle_init(None, MINUTE).unwrap();
    for was in [0, 1] {
        assert_eq!(record.handle_init(Some(epoch(was)), MINUTE), Err(Fenced));
    }
}

#[test]
fn the_last_epoch_marks_its_transaction_and_then_gives_way_to_a_new_id() {
    let last = epoch(i16::MAX - 1);
    let mut record = ongoing(last.epoch);
    record.handle_end(last, Decision::Commit, Protocol::Second, Timestamp(0)).unwrap();
    assert_eq!((record.producer, record.needs_new_id()), (epoch(i16::MAX), false));
    record.handle_finished();
    assert!(record.needs_new_id());
    record.producer = Producer { id: 8, epoch: 0 };
    assert_eq!(record.handle_end(last, Decision::Commit, Protocol::Second, Timestamp(0)), Ok(()));
    assert_eq!(record.check_write(last, PARTITION), Err(Fenced));
}

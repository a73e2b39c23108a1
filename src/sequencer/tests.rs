use super::*;
use crate::batch::testing::{batch_of, stamped};

/// Offers a batch of two records.
fn offer(sequencer: &mut Sequencer, id: i64, epoch: i16, sequence: i32, now: i64) -> Verdict {
    let batch = stamped(&batch_of(0, ["a", "b"]), id, epoch, sequence);
    let verdict = sequencer.judge(&batch, Timestamp(now));
    if matches!(verdict, Verdict::Accepted(_)) {
        sequencer.accept(&batch, Timestamp(now));
    }
    verdict
}

#[test]
fn the_last_five_batches_are_recognised_as_repeats() {
    let mut sequencer = Sequencer::default();
    for n in 0..6 {
        assert_eq!(offer(&mut sequencer, 1, 0, n * 2, 0), Verdict::Accepted(Offset(i64::from(n) * 2)));
    }
    assert_eq!(offer(&mut sequencer, 1, 0, 2, 0), Verdict::Repeat(Offset(2)));
    assert_eq!(offer(&mut sequencer, 1, 0, 0, 0), Verdict::OutOfOrder);
    assert_eq!(offer(&mut sequencer, 1, 0, 14, 0), Verdict::OutOfOrder);
    assert_eq!(sequencer.next_offset(), Offset(12));
}

#[test]
fn a_new_epoch_starts_at_zero_and_fences_the_old() {
    let mut sequencer = Sequencer::default();
    offer(&mut sequencer, 1, 0, 0, 0);
    assert_eq!(offer(&mut sequencer, 1, 1, 2, 0), Verdict::OutOfOrder);
    assert_eq!(offer(&mut sequencer, 1, 1, 0, 0), Verdict::Accepted(Offset(2)));
    assert_eq!(offer(&mut sequencer, 1, 0, 2, 0), Verdict::Fenced);
}

#[test]
fn sequence_numbers_wrap() {
    let mut sequencer = Sequencer::default();
    offer(&mut sequencer, 1, 0, i32::MAX, 0);
    assert_eq!(offer(&mut sequencer, 1, 0, 1, 0), Verdict::Accepted(Offset(2)));
}

#[test]
fn an_expired_producer_may_continue_anywhere_whether_or_not_it_was_swept() {
    let day = PRODUCER_LIFETIME.as_millis() as i64;
    let mut kept = Sequencer::default();
    offer(&mut kept, 1, 0, 0, 0);
    assert_eq!(offer(&mut kept, 1, 0, 50, day - 1), Verdict::OutOfOrder);
    let mut swept = kept.clone();
    swept.forget_expired(Timestamp(day));
    for sequencer in [&mut kept, &mut swept] {
        assert_eq!(offer(sequencer, 1, 0, 50, day), Verdict::Accepted(Offset(2)));
    }
    assert_eq!(kept, swept);
}

#[test]
fn a_full_table_forgets_the_quietest_producer() {
    let mut sequencer = Sequencer::default();
    for id in 0..MAX_PRODUCERS as i64 {
        offer(&mut sequencer, id, 0, 0, 0);
    }
    offer(&mut sequencer, 0, 0, 2, 0);
    offer(&mut sequencer, 9_999, 0, 0, 0);
    assert_eq!(sequencer.producers.len(), MAX_PRODUCERS);
    assert!(sequencer.producers.contains_key(&0) && !sequencer.producers.contains_key(&1));
}

use super::*;

fn keys(layout: &Layout) -> Vec<HashRange> {
    layout.ranges.iter().map(|range| range.keys).collect()
}

#[test]
fn divisions_tile_the_space() {
    for count in [1, 2, 3, 7, 64, 10_000] {
        assert!(HashRange::tile(&HashRange::ALL.divide(count)), "{count}");
    }
    assert_eq!(HashRange::ALL.divide(2)[1].first, HashKey(1 << 127));
}

#[test]
fn anchors_are_fixed_by_the_first_range() {
    assert_eq!(HashRange::ALL.anchor(), HashKey(1 << 66));
    assert_eq!(HashRange::new(10, 19).anchor(), HashKey(15));
    assert_eq!(HashRange::new(u128::MAX, u128::MAX).anchor(), HashKey(u128::MAX));
}

#[test]
fn thirty_two_partitions_let_four_shards_double_three_times_unseen() {
    let mut layout = Layout::new(&HashRange::ALL.divide(4), 32);
    let before = layout.clone();
    for count in [8, 16, 32] {
        HashRange::ALL.divide(count).into_iter().for_each(|shard| layout.fit(shard, |_| Offset(0)));
    }
    assert_eq!(layout, before);
}

#[test]
fn a_split_inside_a_range_leaves_a_dormant_side_that_remembers_its_ancestor() {
    let mut layout = Layout::new(&[HashRange::ALL], 1);
    let upper = HashRange::ALL.divide(2)[1];
    layout.fit(upper, |_| Offset(9));
    let saved = layout.ranges_in(upper)[0].clone();
    assert_eq!((layout.partition_count(), layout.owner_of(&saved)), (1, None));

    let woken = layout.wake(upper.last);
    let ancestor = Ancestor { partition: PartitionId(0), native_end: Offset(9) };
    assert_eq!(layout.partition(woken).unwrap().ancestors, [ancestor]);
    layout.cut(upper.middle(), |_| Offset(0));
    assert_eq!(layout.owner_of(&saved), Some(woken));
}

#[test]
fn a_rounded_boundary_makes_no_dormant_range() {
    for boundary in [(1 << 127) - 3, (1 << 127) + 3] {
        let mut layout = Layout::new(&[HashRange::ALL], 2);
        let (lower, upper) = HashRange::ALL.split_at(HashKey(boundary)).unwrap();
        layout.fit(lower, |_| Offset(0));
        layout.fit(upper, |_| Offset(0));
        assert_eq!(keys(&layout), [lower, upper]);
        assert_eq!(layout.wake_widest(), None);
    }
}

#[test]
fn fewer_partitions_than_shards_leaves_dormant_ranges() {
    let mut layout = Layout::new(&HashRange::ALL.divide(3), 2);
    assert_eq!(layout.wake_widest(), Some(PartitionId(2)));
    assert_eq!(layout.wake_widest(), None);
}

#[test]
fn a_key_outside_the_shard_goes_to_its_first_range() {
    let layout = Layout::new(&HashRange::ALL.divide(2), 4);
    let upper = layout.ranges_in(HashRange::ALL.divide(2)[1]);
    // The MD5 of "a" starts with 0c, of "b" with 92 and of "e" with e1.
    assert_eq!([b"a", b"b", b"e"].map(|key| range_for(upper, key)), [0, 0, 1]);
}

#[test]
fn random_changes_keep_the_tiling_and_every_anchor() {
    for seed in 0..50 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut layout = Layout::new(&HashRange::ALL.divide(random.u32(1..5)), random.u32(1..9));
        for _ in 0..40 {
            let before = layout.partitions.clone();
            let (a, b) = (random.u128(..), random.u128(..));
            match random.u8(..4) {
                0 => layout.fit(HashRange::new(a.min(b), a.max(b)), |_| Offset(0)),
                1 => layout.cut(layout.next_split(), |_| Offset(0)),
                2 => layout.add_without_range(),
                _ => _ = layout.wake(HashKey(a)),
            }
            assert!(HashRange::tile(&keys(&layout)), "seed {seed}");
            assert!(layout.partitions.starts_with(&before), "seed {seed}");
            for range in &layout.ranges {
                if let Owner::Partition(id) = range.owner {
                    assert!(range.keys.contains(layout.partitions[id.index()].anchor), "seed {seed}");
                }
            }
        }
    }
}

use super::*;
use crate::types::PartitionId;

/// Topic `n` is called `n`, and has as many partitions as the nth number says.
struct Sizes(Vec<u32>);

impl World for Sizes {
    fn version(&self) -> u64 {
        self.0.iter().sum::<u32>().into()
    }

    fn resolve(&self, subscription: &Subscription) -> Vec<(TopicId, u32)> {
        subscription.names.iter().map(|name| name.parse().unwrap()).map(|n| (topic(n), self.0[n])).collect()
    }

    fn must_hold(&self, _: TopicPartition) -> bool {
        false
    }
}

fn topic(number: usize) -> TopicId {
    TopicId(uuid::Uuid::from_u128(number as u128))
}

/// Reports what it was last given, and always sends every field.
#[derive(Clone)]
struct Client(Heartbeat);

impl Client {
    fn new(id: impl ToString, topics: &[usize]) -> Self {
        Self(Heartbeat {
            member_id: id.to_string(),
            rebalance_timeout: Some(Duration::from_secs(5)),
            names: Some(topics.iter().map(usize::to_string).collect()),
            owned: Some(Partitions::new()),
            ..Heartbeat::default()
        })
    }

    fn beat(&mut self, group: &mut ConsumerGroup, world: &Sizes) -> Result<(), GroupError> {
        let beat = group.handle_heartbeat(Instant::now(), self.0.clone(), world)?;
        (self.0.epoch, self.0.owned) = (beat.epoch, beat.assignment);
        Ok(())
    }

    fn owned(&self) -> Partitions {
        self.0.owned.clone().unwrap()
    }
}

fn settle(group: &mut ConsumerGroup, clients: &mut [Client], world: &Sizes) {
    for _ in 0..4 {
        clients.iter_mut().for_each(|client| client.beat(group, world).unwrap());
    }
    assert_eq!(group.state(), "Stable");
}

#[test]
fn no_partition_ever_has_two_owners_and_all_end_up_evenly_shared() {
    for seed in 0..200 {
        let (mut random, mut group, mut world) =
            (fastrand::Rng::with_seed(seed), ConsumerGroup::default(), Sizes(vec![7, 3]));
        let mut clients = vec![Client::new("first", &[0, 1])];
        for step in 0..100 {
            let at = random.usize(..clients.len());
            match random.u8(..12) {
                0 => clients.push(Client::new(step, &[0, 1])),
                1 if clients.len() > 1 => {
                    _ = Client(Heartbeat { epoch: LEAVING, ..clients.remove(at).0 }).beat(&mut group, &world)
                }
                2 => world.0[at % 2] += 1,
                3 => {
                    group = crate::stored::decode::<ConsumerGroup>(&crate::stored::encode(&group))
                        .unwrap()
                        .restored(Instant::now())
                }
                // The reply is lost.
                4 => _ = clients[at].clone().beat(&mut group, &world),
                _ if clients[at].beat(&mut group, &world).is_err() => {
                    clients[at] = Client::new(&clients[at].0.member_id, &[0, 1])
                }
                _ => {}
            }
            let owned: Vec<_> = clients.iter().flat_map(Client::owned).collect();
            assert_eq!(owned.len(), owned.iter().collect::<HashSet<_>>().len(), "seed {seed}");
        }
        clients = clients.iter().map(|client| Client::new(&client.0.member_id, &[0, 1])).collect();
        settle(&mut group, &mut clients, &world);
        let loads: Vec<_> = clients.iter().map(|client| client.owned().len()).collect();
        assert_eq!(loads.iter().sum::<usize>() as u64, world.version(), "seed {seed}");
        assert!(loads.iter().max().unwrap() - loads.iter().min().unwrap() <= 1, "seed {seed}");
    }
}

#[test]
fn a_newcomer_takes_its_share_and_nothing_else_moves() {
    let (mut group, world) = (ConsumerGroup::default(), Sizes(vec![10, 10, 3]));
    let mut clients = Vec::new();
    for count in 1..=8 {
        let before: Vec<_> = clients.iter().map(Client::owned).collect();
        clients.push(Client::new(count, &[0, 1, 2]));
        settle(&mut group, &mut clients, &world);
        assert!(clients.iter().zip(&before).all(|(client, before)| client.owned().is_subset(before)));
        assert_eq!(clients[count - 1].owned().len(), 23 / count);
    }
}

#[test]
fn members_get_only_their_own_topics_and_range_splits_topics_alike() {
    let (mut group, world) = (ConsumerGroup::default(), Sizes(vec![3, 3, 2]));
    let mut clients = [Client::new("a", &[0, 1]), Client::new("b", &[0, 1, 2])];
    settle(&mut group, &mut clients, &world);
    assert!(clients[0].owned().len() == 4 && clients[0].owned().iter().all(|&(id, _)| id != topic(2)));

    clients[0].0.assignor = Some(Assignor::Range);
    settle(&mut group, &mut clients, &world);
    assert_eq!(clients[0].owned(), [(0, 0), (0, 1), (1, 0), (1, 1)].map(|(t, p)| (topic(t), PartitionId(p))).into());
}

#[test]
fn a_member_that_keeps_revoked_partitions_or_falls_silent_is_removed() {
    let (mut group, world, now) = (ConsumerGroup::default(), Sizes(vec![2]), Instant::now());
    let mut clients = [Client::new("a", &[0]), Client::new("b", &[0])];
    for at in [0, 1, 0] {
        clients[at].beat(&mut group, &world).unwrap();
    }
    group.handle_timeout(now + Duration::from_secs(6));
    assert_eq!(clients[0].beat(&mut group, &world), Err(GroupError::UnknownMember));
    settle(&mut group, &mut clients[1..], &world);
    assert_eq!(clients[1].owned().len(), 2);
    group.handle_timeout(now + SESSION_TIMEOUT * 2);
    assert_eq!(group.state(), "Empty");
}

#[test]
fn a_static_member_hands_its_partitions_to_its_successor_alone() {
    let (mut group, world) = (ConsumerGroup::default(), Sizes(vec![4]));
    let fixed = |id| Client(Heartbeat { instance_id: Some("i".into()), ..Client::new(id, &[0]).0 });
    let mut clients = [fixed("a"), Client::new("b", &[0])];
    settle(&mut group, &mut clients, &world);
    let (epoch, owned, mut successor) = (group.epoch, clients[0].owned(), fixed("c"));
    assert_eq!(successor.beat(&mut group, &world), Err(GroupError::UnreleasedInstance));
    Client(Heartbeat { epoch: STEPPING_OUT, ..clients[0].0.clone() }).beat(&mut group, &world).unwrap();
    successor.beat(&mut group, &world).unwrap();
    assert_eq!((group.epoch, successor.owned()), (epoch, owned));
    assert_eq!(clients[0].beat(&mut group, &world), Err(GroupError::FencedInstance));
}

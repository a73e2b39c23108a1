use std::time::Duration;

use super::*;

const SESSION: Duration = Duration::from_secs(10);
const REBALANCE: Duration = Duration::from_secs(30);

/// A group under a manual clock. Members are named by the caller, and a static one's name has a '-'.
struct Rig {
    group: ClassicGroup,
    now: Instant,
    names: Vec<String>,
    joins: HashMap<String, Result<Joined, GroupError>>,
    syncs: HashMap<String, Result<Bytes, GroupError>>,
}

fn instance_of(name: &str) -> Option<&str> {
    name.split_once('-').map(|(instance, _)| instance)
}

impl Rig {
    fn stable(names: &[&str]) -> Self {
        let mut rig = Self {
            group: ClassicGroup::default(),
            now: Instant::now(),
            names: Vec::new(),
            joins: HashMap::new(),
            syncs: HashMap::new(),
        };
        for (count, name) in names.iter().enumerate() {
            rig.join(name, true, &["range"]);
            names[..count].iter().for_each(|earlier| rig.join(earlier, false, &["range"]));
            names[..=count].iter().for_each(|member| rig.sync(member));
        }
        rig
    }

    fn join(&mut self, name: &str, is_new: bool, protocols: &[&str]) {
        let join = Join {
            member_id: if is_new { String::new() } else { name.into() },
            fresh_id: name.into(),
            protocol_type: "consumer".into(),
            profile: Profile {
                instance_id: instance_of(name).map(String::from),
                client_id: String::new(),
                client_host: String::new(),
                session_timeout: SESSION,
                rebalance_timeout: REBALANCE,
                protocols: protocols
                    .iter()
                    .map(|&name| Protocol { name: name.into(), metadata: Bytes::new() })
                    .collect(),
            },
            accepts_invitation: name == "invited",
            can_skip_assignment: true,
        };
        self.joins.remove(name);
        let waiter = self.waiter(name);
        self.group.handle_join(self.now, waiter, join);
        self.collect();
    }

    /// The leader assigns each member its own name.
    fn sync(&mut self, name: &str) {
        let ids: Vec<String> = self.group.members.keys().cloned().collect();
        let assignments = ids.iter().map(|id| (id.as_str(), id.as_bytes())).collect();
        let sync = Sync {
            identity: self.identity(name),
            protocol_type: None,
            protocol: None,
            assignments,
            held: Vec::new(),
            topics: Vec::new(),
        };
        self.syncs.remove(name);
        let waiter = self.waiter(name);
        self.group.handle_sync(self.now, waiter, &sync);
        self.collect();
    }

    fn heartbeat(&mut self, name: &str) -> Result<(), GroupError> {
        self.group.handle_heartbeat(self.now, self.identity(name))
    }

    /// Lets time pass while `alive` keep heartbeating.
    fn wait(&mut self, duration: Duration, alive: &[&str]) {
        for _ in 0..duration.as_secs() {
            self.now += Duration::from_secs(1);
            alive.iter().for_each(|name| drop(self.heartbeat(name)));
            if self.group.next_deadline().is_some_and(|deadline| deadline <= self.now) {
                self.group.handle_timeout(self.now);
            }
        }
        self.collect();
    }

    fn identity<'a>(&self, name: &'a str) -> Identity<'a> {
        Identity { member_id: name, instance_id: instance_of(name), generation: self.group.generation }
    }

    fn waiter(&mut self, name: &str) -> Waiter {
        self.names.push(name.into());
        Waiter(self.names.len() as u64 - 1)
    }

    fn collect(&mut self) {
        for reply in self.group.take_replies() {
            match reply {
                Reply::Joined(waiter, joined) => drop(self.joins.insert(self.names[waiter.0 as usize].clone(), joined)),
                Reply::Synced(waiter, synced) => {
                    self.syncs.insert(self.names[waiter.0 as usize].clone(), synced.map(|synced| synced.assignment));
                }
            }
        }
    }

    fn ids(&self) -> Vec<&str> {
        self.group.members.keys().map(String::as_str).collect()
    }
}

#[test]
fn the_first_member_is_assigned_without_any_time_passing() {
    let rig = Rig::stable(&["a"]);
    assert_eq!((rig.group.phase, rig.group.generation), (Phase::Stable, 1));
    assert_eq!(rig.syncs["a"], Ok("a".into()));
}

#[test]
fn a_follower_waits_for_the_leaders_assignment() {
    let mut rig = Rig::stable(&["a"]);
    rig.join("b", true, &["sticky", "range"]);
    assert_eq!(rig.heartbeat("a"), Err(GroupError::RebalanceInProgress));
    assert_eq!(rig.group.handle_commit(rig.now, rig.identity("a")), Ok(()));
    rig.join("a", false, &["range"]);
    let seen = ["a", "b"].map(|name| rig.joins[name].clone().map(|joined| (joined.protocol, joined.members.len())));
    assert_eq!(seen, [Ok(("range".into(), 2)), Ok(("range".into(), 0))]);
    rig.sync("b");
    assert!(!rig.syncs.contains_key("b"));
    assert_eq!(rig.group.handle_commit(rig.now, rig.identity("b")), Err(GroupError::RebalanceInProgress));
    rig.sync("a");
    assert_eq!(rig.syncs["b"], Ok("b".into()));
}

#[test]
fn a_member_with_no_common_protocol_is_turned_away() {
    let mut rig = Rig::stable(&["a"]);
    rig.join("b", true, &["sticky"]);
    assert_eq!((&rig.joins["b"], rig.group.phase), (&Err(GroupError::InconsistentProtocol), Phase::Stable));
}

#[test]
fn a_silent_member_is_removed_when_its_session_ends() {
    let mut rig = Rig::stable(&["a", "b"]);
    rig.wait(SESSION - Duration::from_secs(1), &["a"]);
    assert_eq!(rig.group.phase, Phase::Stable);
    rig.wait(Duration::from_secs(1), &["a"]);
    assert_eq!((rig.ids(), rig.group.phase), (vec!["a"], Phase::PreparingRebalance));
    rig.wait(SESSION, &[]);
    assert_eq!((rig.group.phase, rig.group.next_deadline()), (Phase::Empty, None));
}

#[test]
fn a_rebalance_goes_on_without_those_that_do_not_join_but_keeps_static_ones() {
    let mut rig = Rig::stable(&["a", "s-1"]);
    rig.join("c", true, &["range"]);
    rig.wait(REBALANCE, &["a", "s-1"]);
    assert_eq!((rig.ids(), rig.joins["c"].clone().unwrap().leader.as_str()), (vec!["c", "s-1"], "c"));
}

#[test]
fn a_leader_that_never_assigns_is_removed() {
    let mut rig = Rig::stable(&["a"]);
    rig.join("b", true, &["range"]);
    rig.join("a", false, &["range"]);
    rig.sync("b");
    rig.wait(REBALANCE, &["a"]);
    assert_eq!((rig.ids(), &rig.syncs["b"]), (vec!["b"], &Err(GroupError::RebalanceInProgress)));
}

#[test]
fn a_restarted_static_member_keeps_its_assignment_and_fences_its_predecessor() {
    let mut rig = Rig::stable(&["s-1", "t-1", "u-1"]);
    let generation = rig.group.generation;
    rig.join("s-2", true, &["range"]);
    assert!(rig.joins["s-2"].clone().unwrap().skip_assignment);
    rig.sync("s-2");
    assert_eq!((&rig.syncs["s-2"], rig.group.generation), (&Ok("s-1".into()), generation));
    assert_eq!([rig.heartbeat("s-1"), rig.heartbeat("t-1")], [Err(GroupError::FencedInstance), Ok(())]);
}

#[test]
fn an_unused_invitation_holds_a_rebalance_only_until_it_expires() {
    let mut rig = Rig::stable(&["a"]);
    rig.join("invited", true, &["range"]);
    assert_eq!(rig.joins["invited"], Err(GroupError::MemberIdRequired("invited".into())));
    rig.join("a", false, &["range"]);
    assert!(!rig.joins.contains_key("a"));
    rig.wait(SESSION, &[]);
    assert!(rig.joins["a"].is_ok());
}

#[test]
fn members_carry_on_from_the_saved_membership() {
    let mut rig = Rig::stable(&["a", "b"]);
    rig.group = ClassicGroup::restore(rig.group.take_membership_to_save().unwrap(), rig.now);
    assert_eq!(rig.heartbeat("b"), Ok(()));
    let stale = Identity { generation: 1, ..rig.identity("a") };
    assert_eq!(rig.group.handle_commit(rig.now, stale), Err(GroupError::IllegalGeneration));
    assert_eq!(rig.group.handle_commit(rig.now, Identity::OUTSIDER), Err(GroupError::UnknownMember));
}

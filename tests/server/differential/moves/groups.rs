//! Groups of either protocol. Each has one member at most, so that no request has to wait for another.

use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use super::{Played, Player};
use crate::one;
use crate::support::kafka::*;

const CLASSIC: [&str; 2] = ["g0", "g1"];
const ANY: [&str; 5] = ["g0", "g1", "c0", "staged", "absent"];

/// A group, and who its member claims to be.
fn claim(player: &mut Player, groups: &[&str]) -> (String, (StrBytes, i32)) {
    let group = player.named(groups);
    let (member, generation) = player.memory.members.get(&group).cloned().unwrap_or((name(""), -1));
    (group, player.mostly((member.clone(), generation), &[(member, generation + 7), (name("stranger"), generation)]))
}

pub fn find_coordinator(player: &mut Player) -> Played {
    let version = player.version::<FindCoordinatorRequest>();
    let (key, key_type) = (name::<StrBytes>(&player.named(&ANY)), player.pick(&[0, i8::from(version > 0)]));
    let request = one!(FindCoordinatorRequest, key_type = key_type);
    player.play(&if version < 4 { request.with_key(key) } else { request.with_coordinator_keys(vec![key]) }, version)
}

pub fn join(player: &mut Player) -> Played {
    let (version, (group, (member, _))) = (player.version::<JoinGroupRequest>(), claim(player, &CLASSIC));
    let protocol = one!(
        join_group_request::JoinGroupRequestProtocol,
        name = name("p"),
        metadata = vec![player.pick(&[1, 2])].into()
    );
    // Kafka keeps a group that a refused join would have begun, for a while.
    let exists = player.memory.members.contains_key(&group);
    let mut request = one!(
        JoinGroupRequest,
        group_id = name(&player.mostly(group.clone(), &[String::new()])),
        member_id = member,
        session_timeout_ms = player.mostly(1_800_000, &[5999, 1_800_001]),
        rebalance_timeout_ms = 1_800_000,
        protocol_type = name(player.mostly("other", &[if exists { "" } else { "other" }])),
        protocols = vec![protocol; player.mostly(1, &[usize::from(!exists)])]
    );
    let mut invited = None;
    let played = player.play_and(&request, version, |player, reply| match reply.error_code {
        0 => _ = player.memory.members.insert(group.clone(), (reply.member_id.clone(), reply.generation_id)),
        79 => invited = Some(reply.member_id.clone()),
        _ => {}
    });
    if let Some(member) = invited {
        request.member_id = member;
        let reply = player.kafka.call(&request, version);
        player.memory.members.insert(group, (reply.member_id, reply.generation_id));
    }
    played
}

pub fn sync(player: &mut Player) -> Played {
    let (version, (group, (member, generation))) = (player.version::<SyncGroupRequest>(), claim(player, &CLASSIC));
    let given = one!(
        sync_group_request::SyncGroupRequestAssignment,
        member_id = member.clone(),
        assignment = vec![player.random.u8(..)].into()
    );
    let request = one!(
        SyncGroupRequest,
        group_id = name(&group),
        member_id = member,
        generation_id = generation,
        protocol_type = Some(name("other")),
        protocol_name = player.mostly(Some(name("p")), &[Some(name("q")), None]),
        assignments = vec![given]
    );
    player.play(&request, version)
}

pub fn heartbeat(player: &mut Player) -> Played {
    let (version, (group, (member, generation))) = (player.version::<HeartbeatRequest>(), claim(player, &CLASSIC));
    player
        .play(&one!(HeartbeatRequest, group_id = name(&group), member_id = member, generation_id = generation), version)
}

pub fn leave(player: &mut Player) -> Played {
    let (version, (group, (member, _))) = (player.version::<LeaveGroupRequest>(), claim(player, &CLASSIC));
    let request = match version {
        ..3 => one!(LeaveGroupRequest, member_id = member),
        _ => one!(LeaveGroupRequest, members = vec![one!(leave_group_request::MemberIdentity, member_id = member)]),
    };
    player.play_and(&request.with_group_id(name(&group)), version, |player, reply| {
        if reply.error_code == 0 && reply.members.iter().all(|member| member.error_code == 0) {
            player.memory.members.remove(&group);
        }
    })
}

pub fn commit(player: &mut Player) -> Played {
    let (version, topic) = (player.version::<OffsetCommitRequest>(), player.lasting_topic());
    let (group, (member, generation)) = claim(player, &ANY[..if version < 9 { 2 } else { 3 }]);
    let mut request = commit_request(&group, &topic, [(player.partition(), player.random.i64(-1..9))]);
    (request.member_id, request.generation_id_or_member_epoch) = player.mostly((member, generation), &[(name(""), -1)]);
    request.topics[0].topic_id = player.topic_id(&topic);
    let longest = if player.memory.members.contains_key(&group) { 4097 } else { 4096 };
    request.topics[0].partitions[0].committed_metadata =
        player.mostly(Some(name("note")), &[None, Some(name(&"x".repeat(longest)))]);
    let mut played = player.play(&request, version);
    played.request = played.request.replace("xxxxxxxx", "");
    played
}

pub fn fetch_offsets(player: &mut Player) -> Played {
    let (version, (group, (member, epoch))) = (player.version::<OffsetFetchRequest>(), claim(player, &ANY));
    let (topic, indexes, wants_all) =
        (player.lasting_topic(), vec![0, player.mostly(1, &[9])], player.random.u8(..4) == 0 && version > 1);
    let mut request = one!(OffsetFetchRequest, require_stable = player.random.bool() && version >= 7);
    let is_member = player.random.bool() && version >= 9 && !member.is_empty();
    if version < 8 {
        let wanted =
            one!(offset_fetch_request::OffsetFetchRequestTopic, name = name(&topic), partition_indexes = indexes);
        (request.group_id, request.topics) = (name(&group), (!wants_all).then(|| vec![wanted]));
    } else {
        let wanted = one!(
            offset_fetch_request::OffsetFetchRequestTopics,
            name = name(&topic),
            topic_id = player.topic_id(&topic),
            partition_indexes = indexes
        );
        let group = one!(
            offset_fetch_request::OffsetFetchRequestGroup,
            group_id = name(&group),
            topics = (!wants_all).then(|| vec![wanted])
        );
        request.groups =
            vec![if is_member { group.with_member_id(Some(member)).with_member_epoch(epoch) } else { group }];
    }
    player.play(&request, version)
}

pub fn delete_offsets(player: &mut Player) -> Played {
    let (version, group, topic) =
        (player.version::<OffsetDeleteRequest>(), player.named(&["g0", "c0", "absent"]), player.lasting_topic());
    let partitions =
        vec![one!(offset_delete_request::OffsetDeleteRequestPartition, partition_index = player.partition())];
    let topics =
        vec![one!(offset_delete_request::OffsetDeleteRequestTopic, name = name(&topic), partitions = partitions)];
    player.play(&one!(OffsetDeleteRequest, group_id = name(&group), topics = topics), version)
}

pub fn describe(player: &mut Player) -> Played {
    let (version, group) = (player.version::<DescribeGroupsRequest>(), player.named(&ANY));
    let request = one!(
        DescribeGroupsRequest,
        groups = vec![name(&group)],
        include_authorized_operations = player.random.bool() && version >= 3
    );
    player.play(&request, version)
}

pub fn list(player: &mut Player) -> Played {
    let version = player.version::<ListGroupsRequest>();
    let (state, kind) =
        (player.pick(&[None, Some("stable"), Some("Empty")]), player.pick(&[None, Some("Consumer"), Some("classic")]));
    let request = one!(
        ListGroupsRequest,
        states_filter = state.filter(|_| version >= 4).map(name).into_iter().collect(),
        types_filter = kind.filter(|_| version >= 5).map(name).into_iter().collect()
    );
    player.play(&request, version)
}

pub fn delete(player: &mut Player) -> Played {
    let (version, group) = (player.version::<DeleteGroupsRequest>(), player.named(&["g0", "c0", "absent"]));
    player.play(&one!(DeleteGroupsRequest, groups_names = vec![name(&group)]), version)
}

pub fn consumer_heartbeat(player: &mut Player) -> Played {
    let (version, (group, (member, epoch))) =
        (player.version::<ConsumerGroupHeartbeatRequest>(), claim(player, &["c0"]));
    let epoch = player.pick(&[epoch.max(0), epoch.max(0), epoch.max(0), epoch.max(0), -1]);
    let (member, epoch) =
        if &*member == "stranger" { (member, 3) } else { (name("member"), player.mostly(epoch, &[-2, -3])) };
    let topics = vec![name(&player.lasting_topic())];
    let request = one!(
        ConsumerGroupHeartbeatRequest,
        group_id = name(&player.mostly(group.clone(), &[String::new()])),
        member_id = member,
        member_epoch = epoch,
        rebalance_timeout_ms = player.mostly(1_800_000, &[-1]),
        subscribed_topic_names = player.mostly(Some(topics), &[None]),
        subscribed_topic_regex = player.mostly(None, &[Some(name("("))]).filter(|_| version > 0),
        server_assignor = player.mostly(None, &[Some(name("uniform")), Some(name("unheard"))]),
        topic_partitions = Some(Vec::new())
    );
    player.play_and(&request, version, |player, reply| match (reply.error_code, reply.member_epoch) {
        (0, -1) => _ = player.memory.members.remove(&group),
        (0, epoch) => _ = player.memory.members.insert(group, (request.member_id.clone(), epoch)),
        _ => {}
    })
}

pub fn consumer_describe(player: &mut Player) -> Played {
    let (version, group) =
        (player.version::<ConsumerGroupDescribeRequest>(), player.named(&["c0", "c0", "g0", "absent"]));
    let request = one!(
        ConsumerGroupDescribeRequest,
        group_ids = vec![name(&group)],
        include_authorized_operations = player.random.bool()
    );
    player.play(&request, version)
}

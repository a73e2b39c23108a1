//! Where shardgate differs from Apache Kafka on purpose.

use kafka_protocol::messages::ApiKey;
use wildmatch::WildMatch;

use super::tree::Difference;

const REPLACED: &str = "A producer that has been replaced is always fenced";
const TWO_FAULTS: &str = "A request with two faults may be refused for the other one";

/// Patterns for the field, Kafka's value and ours, and the words in `docs/kafka.md` that tell users.
#[rustfmt::skip]
const DIFFERENCES: &[[&str; 4]] = &[
    ["ApiVersions.api_keys", "*", "nothing", "Not supported"],
    ["ApiVersions.api_keys.m??_version", "*", "*", "The versions are those in the table below"],
    ["ApiVersions.*_features*", "*", "*", "Only the features `group.version` 1 and `transaction.version` 2 are announced"],
    ["*.configs", "*", "nothing", "Any other config is refused"],
    ["*.configs.message.timestamp.after.max.ms.*", "*3600000*", "*", "A timestamp may lie any distance in the future"],
    ["*.configs.segment.bytes.*", "*1073741824*", "*134217728*", "128 MiB"],
    ["*.configs.min.insync.replicas.*", "*", "*", "Every default is reported as one"],
    ["DescribeConfigs.results.configs.*.synonyms", "nothing", "*log.r*.ms*", "Every default is reported as one"],
    ["CreateTopics.topics.topic_id", "some", "0000*", "A topic that is only validated gets no id"],
    ["ConsumerGroupHeartbeat.heartbeat_interval_ms", "5000", "1000", "Members heartbeat every second"],
    ["DescribeProducers.*.coordinator_epoch", "-1", "0", "The leader's and the coordinator's epoch are always 0"],
    ["OffsetForLeaderEpoch.topics.partitions.*", "-1", "*", "OffsetForLeaderEpoch answers for a later epoch too"],
    ["Fetch.responses.partitions.aborted_transactions", "None", "[", "an empty list of aborted transactions where Kafka has none"],
    ["Fetch.responses.partitions.aborted_transactions", "", "nothing", "only the aborted transactions that its records may belong to"],
    ["DescribeGroups.groups.members.member_assignment", "*", "b\"\"", "no assignments while a group rebalances"],
    ["Produce.*.log_append_time_ms", "some", "-1", "A repeated batch gets no append time"],
    ["Produce.*.log_start_offset", "*", "-1", "a refused one no log start"],
    ["EndTxn.error_code", "0", "90", REPLACED],
    ["InitProducerId.error_code", "0", "47", REPLACED],
    ["InitProducerId.error_code", "0", "90", REPLACED],
    ["EndTxn.producer_*", "*", "-1", REPLACED],
    ["InitProducerId.producer_*", "*", "-1", REPLACED],
    ["CreateTopics.topics.error_code", "*", "37", TWO_FAULTS],
    ["CreateTopics.topics.error_code", "*", "38", TWO_FAULTS],
    ["Produce.*.error_code", "76", "87", TWO_FAULTS],
    ["*AlterConfigs.responses.error_code", "40", "3", TWO_FAULTS],
    ["ListOffsets.topics.partitions.error_code", "35", "3", TWO_FAULTS],
    ["OffsetCommit.topics.partitions.error_code", "2?", "12", TWO_FAULTS],
    ["Produce.*.error_code", "*", "21", TWO_FAULTS],
    ["Produce.*.error_code", "*", "2", TWO_FAULTS],
];

pub fn explain(difference: &Difference) -> Option<&'static str> {
    let found = [&difference.path, &difference.kafka, &difference.shardgate];
    let matches = |row: &&[&str; 4]| row.iter().zip(found).all(|(pattern, text)| WildMatch::new(pattern).matches(text));
    DIFFERENCES.iter().find(matches).map(|row| row[3]).filter(|&reason| reason != TWO_FAULTS || difference.kafka != "0")
}

pub fn changes_nothing(api: ApiKey) -> bool {
    ["Describe", "List", "Find", "Metadata", "OffsetFetch"].iter().any(|word| format!("{api:?}").contains(word))
}

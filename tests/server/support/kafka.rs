//! A Kafka client that sends exactly what a test says.

use std::io::{self, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use bytes::{Buf, Bytes};
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest, *};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};
use kafka_protocol::records::Record;

use super::{DEADLINE, batches, eventually};

pub const PRODUCE: i16 = 9;
pub const FETCH: i16 = 12;
pub const COMMIT: i16 = 8;

pub struct Kafka {
    pub stream: BufReader<TcpStream>,
}

pub fn name<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.into()).into()
}

pub fn outcome(code: i16) -> Result<(), Code> {
    Code::try_from_code(code).map_or(Ok(()), Err)
}

pub fn frame<R: Request>(request: &R, version: i16, correlation_id: i32) -> Vec<u8> {
    let header = RequestHeader::default().with_request_api_key(R::KEY).with_request_api_version(version);
    let mut frame = vec![0; 4];
    header.with_correlation_id(correlation_id).encode(&mut frame, R::header_version(version)).unwrap();
    request.encode(&mut frame, version).unwrap();
    let length = frame.len() as u32 - 4;
    frame[..4].copy_from_slice(&length.to_be_bytes());
    frame
}

pub fn produce_request(topic: &str, batches: impl IntoIterator<Item = (i32, Bytes)>) -> ProduceRequest {
    let partitions = batches
        .into_iter()
        .map(|(index, batch)| PartitionProduceData::default().with_index(index).with_records(Some(batch)));
    let topic = TopicProduceData::default().with_name(name(topic)).with_partition_data(partitions.collect());
    ProduceRequest::default().with_acks(-1).with_timeout_ms(30_000).with_topic_data(vec![topic])
}

pub fn fetch_request(topic: &str, partition: i32, offset: i64) -> FetchRequest {
    let partition =
        FetchPartition::default().with_partition(partition).with_fetch_offset(offset).with_partition_max_bytes(1 << 20);
    let topic = FetchTopic::default().with_topic(name(topic)).with_partitions(vec![partition]);
    FetchRequest::default().with_topics(vec![topic]).with_min_bytes(1).with_max_wait_ms(100)
}

pub fn commit_request(group: &str, topic: &str, offsets: impl IntoIterator<Item = (i32, i64)>) -> OffsetCommitRequest {
    let partitions = offsets.into_iter().map(|(index, offset)| {
        OffsetCommitRequestPartition::default().with_partition_index(index).with_committed_offset(offset)
    });
    let topic = OffsetCommitRequestTopic::default().with_name(name(topic)).with_partitions(partitions.collect());
    OffsetCommitRequest::default().with_group_id(name(group)).with_topics(vec![topic])
}

pub fn offset_of(response: &ProduceResponse) -> Result<i64, Code> {
    let partition = &response.responses[0].partition_responses[0];
    outcome(partition.error_code).map(|()| partition.base_offset)
}

impl Kafka {
    pub fn connect(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        stream.set_nodelay(true).unwrap();
        Self { stream: BufReader::new(stream) }
    }

    pub fn write(&mut self, bytes: &[u8]) {
        self.stream.get_mut().write_all(bytes).unwrap();
    }

    pub fn read_frame(&mut self) -> io::Result<Bytes> {
        let mut length = [0; 4];
        self.stream.read_exact(&mut length)?;
        let mut frame = vec![0; u32::from_be_bytes(length) as usize];
        self.stream.read_exact(&mut frame).map(|()| frame.into())
    }

    pub fn is_closed(&mut self) -> bool {
        self.read_frame()
            .is_err_and(|error| matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset))
    }

    /// The next reply and its correlation id.
    pub fn receive<R: Decodable + HeaderVersion>(&mut self, version: i16) -> (i32, R) {
        let mut frame = self.read_frame().unwrap();
        let header = ResponseHeader::decode(&mut frame, R::header_version(version)).unwrap();
        let response = R::decode(&mut frame, version).unwrap();
        assert_eq!(frame.remaining(), 0);
        (header.correlation_id, response)
    }

    pub fn call<R: Request>(&mut self, request: &R, version: i16) -> R::Response {
        self.write(&frame(request, version, 0));
        self.receive(version).1
    }

    pub fn log_in(&mut self, user: &str, password: &str) -> Result<(), Code> {
        outcome(self.call(&SaslHandshakeRequest::default().with_mechanism(name("PLAIN")), 1).error_code)?;
        outcome(
            self.call(&SaslAuthenticateRequest::default().with_auth_bytes(format!("\0{user}\0{password}").into()), 2)
                .error_code,
        )
    }

    pub fn try_create(&mut self, topic: &str, partitions: i32, configs: &[(&str, &str)]) -> Result<(), Code> {
        let config = |(key, value): &(&str, &str)| {
            CreatableTopicConfig::default().with_name(name(key)).with_value(Some(name(value)))
        };
        let topic =
            CreatableTopic::default().with_name(name(topic)).with_num_partitions(partitions).with_replication_factor(1);
        let request =
            CreateTopicsRequest::default().with_topics(vec![topic.with_configs(configs.iter().map(config).collect())]);
        outcome(self.call(&request, 7).topics[0].error_code)
    }

    pub fn create(&mut self, topic: &str, partitions: i32) {
        self.try_create(topic, partitions, &[]).unwrap();
    }

    pub fn delete(&mut self, topic: &str) -> Result<(), Code> {
        outcome(
            self.call(&DeleteTopicsRequest::default().with_timeout_ms(60_000).with_topic_names(vec![name(topic)]), 5)
                .responses[0]
                .error_code,
        )
    }

    pub fn grow(&mut self, topic: &str, count: i32) -> Result<(), Code> {
        let topic = CreatePartitionsTopic::default().with_name(name(topic)).with_count(count).with_assignments(None);
        outcome(
            self.call(&CreatePartitionsRequest::default().with_timeout_ms(60_000).with_topics(vec![topic]), 3).results
                [0]
            .error_code,
        )
    }

    pub fn metadata(&mut self, topic: &str, may_create: bool) -> MetadataResponseTopic {
        let wanted = vec![MetadataRequestTopic::default().with_name(Some(name(topic)))];
        self.call(&MetadataRequest::default().with_topics(Some(wanted)).with_allow_auto_topic_creation(may_create), 12)
            .topics
            .remove(0)
    }

    pub fn partitions(&mut self, topic: &str) -> i32 {
        self.metadata(topic, false).partitions.len() as i32
    }

    pub fn produce(&mut self, topic: &str, partition: i32, batch: Bytes) -> Result<i64, Code> {
        offset_of(&self.call(&produce_request(topic, [(partition, batch)]), PRODUCE))
    }

    pub fn fetch(&mut self, request: &FetchRequest) -> PartitionData {
        self.call(request, FETCH).responses.remove(0).partitions.remove(0)
    }

    /// The offset at a time, or -1 for the end and -2 for the start.
    pub fn try_offset_at(&mut self, topic: &str, partition: i32, time: i64) -> Result<i64, Code> {
        let partition = ListOffsetsPartition::default().with_partition_index(partition).with_timestamp(time);
        let topic = ListOffsetsTopic::default().with_name(name(topic)).with_partitions(vec![partition]);
        let found =
            self.call(&ListOffsetsRequest::default().with_topics(vec![topic]), 7).topics.remove(0).partitions.remove(0);
        outcome(found.error_code).map(|()| found.offset)
    }

    pub fn bounds(&mut self, topic: &str, partition: i32) -> (i64, i64) {
        let end = self.try_offset_at(topic, partition, -1).unwrap();
        (self.try_offset_at(topic, partition, -2).unwrap(), end)
    }

    /// Every record of a partition. Their offsets must be consecutive.
    pub fn read(&mut self, topic: &str, partition: i32) -> Vec<Record> {
        let ((start, end), mut records) = (self.bounds(topic, partition), Vec::<Record>::new());
        while let Some(next) = Some(start + records.len() as i64).filter(|&next| next < end) {
            records.extend(eventually("records", || {
                let fetched = self.fetch(&fetch_request(topic, partition, next));
                assert_eq!(outcome(fetched.error_code), Ok(()));
                let mut records = batches::decode(fetched.records.unwrap());
                records.retain(|record| (next..end).contains(&record.offset));
                (!records.is_empty()).then_some(records)
            }));
        }
        assert!(records.iter().map(|record| record.offset).eq(start..end));
        records
    }

    pub fn values(&mut self, topic: &str, partition: i32) -> Vec<String> {
        self.read(topic, partition).iter().map(|record| batches::text(&record.value)).collect()
    }

    pub fn commit(&mut self, request: &OffsetCommitRequest) -> Result<(), Code> {
        outcome(self.call(request, COMMIT).topics[0].partitions[0].error_code)
    }

    pub fn committed(&mut self, group: &str, topic: &str, partition: i32) -> i64 {
        let topic = OffsetFetchRequestTopic::default().with_name(name(topic)).with_partition_indexes(vec![partition]);
        let request = OffsetFetchRequest::default().with_group_id(name(group)).with_topics(Some(vec![topic]));
        self.call(&request, 7).topics[0].partitions[0].committed_offset
    }
}

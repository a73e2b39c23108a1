//! shardgate, a gateway between the Kafka and Kinesis protocols.
//!
//! This library exists for the binary, its tests and its benchmarks, and makes no promise of a stable API.
//! `docs/architecture.md` explains how the modules fit together.

pub mod access;
pub mod aws;
pub mod backend;
pub mod batch;
pub mod blocking;
pub mod broker;
pub mod budget;
pub mod check;
pub mod checkpoints;
pub mod cli;
pub mod clock;
pub mod cluster;
pub mod coalesced;
pub mod compaction;
pub mod config;
pub mod delivery;
pub mod dial;
pub mod error;
pub mod folder;
pub mod format;
pub mod fuzzing;
pub mod groups;
pub mod handover;
pub mod http;
pub mod kafka;
pub mod kinesis;
pub mod lag;
pub mod layout;
pub mod live;
pub mod log;
pub mod meters;
pub mod mirror;
pub mod net;
pub mod objects;
pub mod plan;
pub mod producer_ids;
pub mod rehearsal;
pub mod secret;
pub mod sequencer;
pub mod server;
pub mod state;
pub mod store;
pub mod stored;
pub mod tasks;
pub mod tls;
pub mod topics;
pub mod transactions;
pub mod trouble;
pub mod types;
pub mod web;

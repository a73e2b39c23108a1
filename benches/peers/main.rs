//! shardgate beside Apache Kafka and ferrokinesis, under the same prebuilt requests, with every reply checked.
//!
//! `cargo bench -- [TABLE]... [alone] [WORD]...` picks among [`TABLES`]. `alone` leaves out the peers, and other words
//! keep only the rows that contain them. It needs Linux, for `/proc`.

mod aws_calls;
mod bare;
mod clients;
mod copying;
mod features;
mod footprint;
mod gateway;
mod kafka_load;
mod kinesis_load;
mod measure;
mod peers;
mod scrape;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/server/support/mod.rs"]
mod support;

type Table = (&'static str, fn(&Options));

const TABLES: [Table; 9] = [
    ("kafka", kafka_load::run),
    ("kinesis", kinesis_load::run),
    ("bare", bare::run),
    ("features", features::run),
    ("gateway", gateway::run),
    ("calls", aws_calls::run),
    ("copying", copying::run),
    ("footprint", footprint::run),
    ("scrape", scrape::run),
];

pub struct Options {
    with_peers: bool,
    words: Vec<String>,
}

impl Options {
    fn wants(&self, row: &str) -> bool {
        self.words.is_empty() || self.words.iter().any(|word| row.contains(word))
    }
}

fn main() {
    let is_table = |word: &String| TABLES.iter().any(|(name, _)| name == word);
    let (tables, mut words): (Vec<_>, Vec<_>) =
        std::env::args().skip(1).filter(|word| !word.starts_with('-')).partition(is_table);
    let with_peers = words.extract_if(.., |word| word == "alone").count() == 0;
    let options = Options { with_peers, words };
    for (_, run) in TABLES.iter().filter(|(name, _)| tables.is_empty() || tables.iter().any(|table| table == name)) {
        run(&options);
    }
}

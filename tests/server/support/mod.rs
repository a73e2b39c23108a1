//! Servers and clients for the tests, which the benchmark uses too.

pub mod batches;
pub mod kafka;
pub mod kinesis;
pub mod node;
pub mod transactions;

use std::time::{Duration, Instant};

pub use self::node::Node;

/// A protocol struct with some of its fields set.
#[macro_export]
macro_rules! one {
    ($kind:ty $(, $field:ident = $value:expr)*) => {{
        let mut item = <$kind>::default();
        $(item.$field = $value;)*
        item
    }};
}

/// Every process has it in the variable TEST_PASSWORD.
pub const PASSWORD: &str = "pa55, w=rd";
pub const DEADLINE: Duration = Duration::from_secs(60);

#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(began.elapsed() < DEADLINE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut probe: impl FnMut() -> bool) {
    eventually(what, || probe().then_some(()));
}

/// Runs a test on the local backend, and on a gateway in each format that keeps everything.
///
/// The test also gets the node whose clock counts.
pub fn on_every_backend(test: impl Fn(&mut Node, &dyn Fn(u64))) {
    let mut local = Node::rehearsal("");
    let folder = local.folder.path().to_owned();
    test(&mut local, &|seconds| node::advance_clock(node::http_address_in(&folder), seconds));
    for format in ["kpl", "kafka"] {
        println!("on a gateway in format {format}");
        let aws = Node::rehearsal("");
        let mut gateway = Node::gateway(
            &aws,
            "read: poll",
            &format!("archive: archive\ntopics: [{{topic: '*', format: {format}, transactions: true}}]"),
        );
        test(&mut gateway, &|seconds| aws.advance_clock(seconds));
    }
}

pub fn numbered(range: std::ops::Range<usize>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

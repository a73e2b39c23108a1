//! Fuzzes the parser that the variable SHARDGATE_FUZZ names.
#![no_main]

use std::sync::LazyLock;

use shardgate::fuzzing::{TARGETS, Target};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let wanted = std::env::var("SHARDGATE_FUZZ").unwrap_or_default();
    TARGETS.iter().find(|(name, _)| *name == wanted).expect("SHARDGATE_FUZZ names a parser").1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));

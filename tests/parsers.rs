//! Each parser survives its kept inputs, which include every finding of the fuzzer, and seeded changes to them.

use std::path::Path;

#[test]
fn no_input_makes_a_parser_panic() {
    for (name, parse) in shardgate::fuzzing::TARGETS {
        for file in Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/inputs").join(name).read_dir().unwrap() {
            let (input, mut random) = (std::fs::read(file.unwrap().path()).unwrap(), fastrand::Rng::with_seed(1));
            parse(&input);
            for _ in 0..500 {
                let mut changed =
                    input[..input.len() - random.usize(..input.len()) * usize::from(random.bool())].to_vec();
                (0..random.u8(1..4)).for_each(|_| *random.choice(changed.iter_mut()).unwrap() = random.u8(..));
                parse(&changed);
            }
        }
    }
}

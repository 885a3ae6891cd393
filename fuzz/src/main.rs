//! The target that `FUZZ_TARGET` names, under libFuzzer.

#![no_main]

use std::sync::LazyLock;

use tagwire_fuzz::Target;

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let target = Target::named(&std::env::var("FUZZ_TARGET").unwrap_or_default());
    target.expect("FUZZ_TARGET must name a folder of fuzz/inputs")
});

libfuzzer_sys::fuzz_target!(
    init: TARGET.prepare().expect("it takes a network namespace: root, or user namespaces"),
    |input: &[u8]| {
        TARGET.run(input);
    }
);

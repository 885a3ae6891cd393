//! The library's examples, run as their comments say.

use serde_json::Value;

use crate::support::{command, run, tagwire};

/// Builds an example, since Cargo does so only for the package under test, and gives its path.
fn example(name: &str) -> String {
    let mut cargo = command(env!("CARGO"));
    cargo.args(["build", "--offline", "--message-format=json", "--example", name]);
    // From the workspace's root, the features are those that `cargo test` has built already.
    cargo.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    // Not `run`: waiting for another build's lock can take any time.
    let built = cargo.output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    let messages = serde_json::Deserializer::from_slice(&built.stdout).into_iter::<Value>();
    let mut paths =
        messages.filter_map(|message| Some(message.ok()?["executable"].as_str()?.into()));
    paths.next().unwrap()
}

#[test]
fn ping_pong_counts_every_message() {
    let ping_pong = example("ping_pong");
    assert!(run(tagwire("run -n 2").arg(&ping_pong)).ok().starts_with("counted to 2000 in 1000 "));
    run(&mut command(ping_pong)).fails(1, "needs two ranks");
}

#[test]
fn halo_is_correct_on_any_number_of_ranks() {
    let halo = example("halo");
    for ranks in [1, 2, 6, 9] {
        let output = run(tagwire(&format!("run -n {ranks}")).arg(&halo)).ok();
        assert_eq!(output.matches("is correct").count(), ranks);
    }
    assert!(run(&mut command(halo)).ok().contains("of 1 x 1 is correct"));
}

#[test]
fn tokio_calls_answers_every_call() {
    let output = run(tagwire("run -n 3").arg(example("tokio_calls"))).ok();
    assert_eq!(output.matches("got 100 right answers").count(), 2, "{output}");
}

//! Replays the inputs that are kept: one for each target to start from, and those that once failed.

use std::io::Write;
use std::path::Path;
use std::{fs, thread};

use super::*;

const INPUTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/inputs");

/// One at a time, since `ring` takes every segment of the process for its own.
#[test]
fn no_kept_input_fails_and_damage_reaches_every_target() {
    assert_eq!(fs::read_dir(INPUTS).unwrap().count(), TARGETS.len());
    for target in TARGETS {
        thread::scope(|threads| {
            let name = target.name.into();
            thread::Builder::new().name(name).spawn_scoped(threads, || replay(target)).unwrap();
        });
    }
}

fn replay(target: &Target) {
    if let Err(error) = target.prepare() {
        let note = format!("skipped: {} needs a network namespace: {error}\n", target.name);
        return io::stderr().write_all(note.as_bytes()).unwrap();
    }
    let folder = Path::new(INPUTS).join(target.name);
    for entry in fs::read_dir(&folder).unwrap() {
        let path = entry.unwrap().path();
        println!("{}", path.display());
        target.run(&fs::read(path).unwrap());
    }
    let run = |name| target.run(&fs::read(folder.join(name)).unwrap());
    script::AMBUSHED.set(0);
    let (sound, damaged) = (run("sound"), run("damaged"));
    // A transport may well recover from damage to its packets.
    let has_reached = damaged < sound || script::AMBUSHED.get() > 0;
    assert!(sound >= 3 && has_reached, "{sound} successes, and {damaged} with damage");
}

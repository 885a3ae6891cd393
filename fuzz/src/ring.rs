//! Stray writes to the shared memory of two endpoints.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use tagwire::raw::Engine;

use crate::conversation::{self, Wire, settings};
use crate::script::{Damage, Script};

const LINE: usize = 64;
/// Where a segment has its header, its first large ring and its first slot.
const PLACES: [usize; 4] = [0, 64 << 10, 2 << 20, 2 << 20];

struct Segments(Vec<File>);

impl Wire for Segments {
    fn damage(&mut self, script: &mut Script) {
        let segment = &self.0[usize::from(script.flag())];
        let at = (script.pick(&PLACES) + script.short() % 512 * LINE) as u64;
        let mut line = vec![0; LINE];
        segment.read_exact_at(&mut line, at).unwrap();
        Damage::read(script).apply(&mut line);
        segment.write_all_at(&line, at).unwrap();
    }
}

/// No other thread of the process may have an endpoint on shared memory.
pub fn run(script: &mut Script) -> usize {
    // A direct copy ends only when both sides say so, and here one thread would wait for itself.
    let settings = settings(&[("transports", "shm"), ("single-copy", "off")]);
    let engines = [(); 2].map(|()| Engine::open(&settings).unwrap());
    let mut paths: Vec<_> =
        fs::read_dir("/proc/self/fd").unwrap().map(|it| it.unwrap().path()).collect();
    paths.retain(|path| {
        path.read_link().is_ok_and(|it| it.to_string_lossy().contains("memfd:tagwire"))
    });
    let open = |path| File::options().read(true).write(true).open(path).unwrap();
    assert_eq!(paths.len(), 2);
    conversation::run(engines, &mut Segments(paths.iter().map(open).collect()), script)
}

//! Runs that `tagwire bench --json` has printed, as users keep them and draw them again.

use std::fs;
use std::path::Path;

use crate::support::{Finished, run, tagwire};

/// As release 0.1.0 printed it.
const OLD: &str = r#"{
  "alloc": false,
  "benchmark": "latency",
  "ranks": 2,
  "results": [
    {
      "iterations": 10000,
      "latency_us": 0.125,
      "size": 8
    },
    {
      "iterations": 1000,
      "latency_us": 4.5,
      "size": 65536
    }
  ],
  "validate": false,
  "version": "0.1.0"
}
"#;

fn draw(folder: &Path, args: &str) -> (Finished, String) {
    let _ = fs::remove_file(folder.join("plot.svg"));
    let finished = run(tagwire(&format!("bench {args} --plot plot.svg")).current_dir(folder));
    (finished, fs::read_to_string(folder.join("plot.svg")).unwrap_or_default())
}

#[test]
fn a_plot_overlays_runs_of_this_release_and_the_first() {
    let folder = tempfile::tempdir().unwrap();
    let measure = "latency --sizes 8,16,32 --iterations 5";
    let new = run(&mut tagwire(&format!("bench {measure} --json"))).ok();
    fs::write(folder.path().join("new.json"), new).unwrap();
    fs::write(folder.path().join("a<&\x1b.json"), OLD).unwrap();
    for (args, dots) in
        [("plot".into(), 3 * 3 + 2), (format!("{measure} --overlay"), 2 * 3 * 3 + 2)]
    {
        let (finished, svg) = draw(folder.path(), &format!("{args} new.json a<&\x1b.json"));
        finished.ok();
        assert_eq!(svg.matches("<circle").count(), dots, "{args}");
        for part in
            ["\nnew.json\n", "\na&lt;&amp;\u{fffd}.json\n", "transport: shm", "not recorded"]
        {
            assert!(svg.contains(part), "no {part} in {svg}");
        }
    }
}

#[test]
fn a_file_that_an_editor_has_saved_again_gives_the_same_plot() {
    let folder = tempfile::tempdir().unwrap();
    let plots =
        [OLD.into(), format!("\u{feff}{}\r\n", OLD.replace('\n', "\r\n"))].map(|text: String| {
            fs::write(folder.path().join("run.json"), text).unwrap();
            draw(folder.path(), "plot run.json").1
        });
    assert!(plots[0].matches("<circle").count() == 2 && plots[0] == plots[1]);
}

#[test]
fn a_damaged_or_unfit_file_is_refused_with_its_name_and_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("good.json"), OLD).unwrap();
    let changed = |old, new| OLD.replace(old, new).into_bytes();
    for (bytes, cause) in [
        (Vec::new(), "it is empty"),
        (OLD[..100].into(), "at line 7"),
        (OLD.repeat(2).into(), "trailing characters at line 20"),
        (b"# tagwire benchmark: latency\n".into(), "with --json"),
        (b"\xff\xfe{\0}\0".into(), "UTF-8"),
        (b"[]".into(), "no \"benchmark\""),
        (changed("\"latency\"", "\"links\""), "\"links\" has no figures"),
        (changed("results", "rows"), "no \"results\""),
        (changed("\"size\": 8", "\"bytes\": 8"), "result 1 has no \"size\""),
        (changed("4.5", "\"4,5\""), "\"latency_us\" of result 2 is \"4,5\""),
        (changed("4.5", "-1"), "not a number from 0"),
        (changed("65536", "1e300"), "not a number from 0"),
        (
            OLD.replace("latency_us", "bandwidth_mb_s").replace("latency", "bw").into(),
            "share no figure",
        ),
    ] {
        fs::write(folder.path().join("bad.json"), bytes).unwrap();
        let (finished, svg) = draw(folder.path(), "plot good.json bad.json");
        finished.fails(1, cause);
        assert!(finished.stderr.contains("bad.json") && svg.is_empty(), "{finished:#?}");
    }
    let (finished, _) = draw(folder.path(), "latency --overlay absent.json");
    finished.fails(1, "cannot read absent.json");
    assert_eq!(finished.stdout, "");
    draw(folder.path(), &format!("plot{}", " good.json".repeat(9))).0.fails(1, "room for 8 runs");
    run(&mut tagwire("bench latency --overlay good.json")).fails(1, "give --plot");
}

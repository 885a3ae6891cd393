//! The signals that `tagwire run` passes on without ending the job.

use std::fs::{self, File};
use std::io::Write;
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::launcher::{FAMILY, assert_gone, pids, start_families};
use crate::support::{Running, TAGWIRE, TIMEOUT, command, job, run};

/// The letter that `ps` shows. A process that is gone counts as a zombie.
fn state(pid: Pid) -> char {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    stat.rsplit_once(") ").and_then(|(_, rest)| rest.chars().next()).unwrap_or('Z')
}

#[track_caller]
fn await_state(processes: &[Pid], wanted: char) {
    let start = Instant::now();
    while !processes.iter().all(|&pid| state(pid) == wanted) {
        assert!(start.elapsed() < TIMEOUT / 2, "{processes:?} are not all in state {wanted}");
        thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn each_signal_that_mpirun_forwards_reaches_every_rank_once_and_the_job_goes_on() {
    let names = "USR1 USR2 ALRM CONT ABRT TRAP SYS XCPU XFSZ VTALRM PROF PWR URG IO RTMIN+1";
    let script = format!(
        r#"for name in {names}; do trap "echo $name" $name; done
        setsid sh -c 'echo up; exec sleep 300' & while :; do wait; done"#
    );
    let mut running = Running::start(&mut job(2, &script));
    assert_eq!([running.line(), running.line()], ["up"; 2]);
    for name in names.split(' ') {
        run(command("bash").args(["-c", &format!("kill -{name} {}", running.pid)])).ok();
        assert_eq!([running.line(), running.line()], [name; 2]);
    }
    kill(running.pid, Signal::SIGTERM).unwrap();
    let finished = running.finish();
    assert_eq!((finished.status, finished.stdout.as_str()), (Some(143), ""));
}

#[test]
fn a_signal_reaches_a_program_behind_a_wrapper_even_from_a_rank() {
    let script = r#"trap : USR1; export LAUNCHER=$PPID
        bash -c 'trap "echo caught; exit" USR1; kill -USR1 $LAUNCHER; while :; do :; done'; exit"#;
    assert_eq!(run(&mut job(1, script)).ok(), "caught\n");
}

#[test]
fn a_rank_that_dies_of_a_forwarded_signal_is_named_and_nothing_is_left() {
    let (running, family) = start_families("");
    kill(running.pid, Signal::SIGUSR1).unwrap();
    running.finish().fails(128 + libc::SIGUSR1, "was killed by signal");
    assert_gone(&family);
}

#[test]
fn tstp_stops_the_ranks_until_cont_and_a_stopped_job_can_be_ended() {
    let (running, family) = start_families("trap 'echo ended' TERM;");
    let ranks = [family[1], family[4]];
    for (signal, state) in [(Signal::SIGTSTP, 'T'), (Signal::SIGCONT, 'S'), (Signal::SIGTSTP, 'T')]
    {
        kill(running.pid, signal).unwrap();
        await_state(&ranks, state);
    }
    kill(running.pid, Signal::SIGTERM).unwrap();
    let finished = running.finish();
    assert_eq!((finished.status, finished.stdout.as_str()), (Some(143), "ended\nended\n"));
    assert_gone(&family);
}

#[test]
fn killing_the_launcher_of_a_stopped_job_leaves_nothing_behind() {
    let (running, family) = start_families("");
    family.iter().for_each(|&pid| kill(pid, Signal::SIGSTOP).unwrap());
    await_state(&family, 'T');
    kill(running.pid, Signal::SIGKILL).unwrap();
    await_state(&family, 'Z');
    assert_eq!(running.finish().status, None);
}

#[test]
fn on_a_terminal_ctrl_z_suspends_the_job_and_fg_resumes_it() {
    let terminal = nix::pty::openpty(None, None).unwrap();
    let mut keyboard = File::from(terminal.master);
    // A shell controls jobs through its standard error.
    let shell = r#"exec 2>&0; set -m; "$0" run -n 1 bash -c "$1"
        echo status $?; read -r; fg >/dev/null"#;
    let rank = format!("{FAMILY} read -r line; echo $line");
    let mut session = command("setsid");
    session.args(["--ctty", "env", "--default-signal", "bash", "-c", shell, TAGWIRE, &rank]);
    let mut running = Running::start(session.stdin(terminal.slave));
    let family = pids(&running.line());
    keyboard.write_all(b"\x1a").unwrap();
    assert_eq!(running.line(), format!("status {}", 128 + libc::SIGTSTP));
    await_state(&family[1..2], 'T');
    keyboard.write_all(b"\nresumed\n").unwrap();
    assert_eq!(running.finish().ok(), "resumed\n");
}

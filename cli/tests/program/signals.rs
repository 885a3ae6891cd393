//! The signals that `tagwire run` passes on without ending the job.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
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

/// Three ranks that print the name of each signal. The launcher leads a process group, which the
/// last rank leaves. Gives the supervisor too.
fn start_in_group(names: &str) -> (Running, Pid) {
    let rank = format!(
        r#"for name in {names}; do trap "echo $name" $name; done
        (trap '' {names}; echo $PPID; exec sleep 300) & while :; do wait; done"#
    );
    let script = r#"[ $PMI_RANK = 2 ] && exec setsid bash -c "$0"; exec bash -c "$0""#;
    let mut running = Running::start(job(3, script).arg(rank).process_group(0));
    let supervisor = [(); 3].map(|()| pids(&running.line())[0])[0];
    (running, supervisor)
}

#[test]
fn a_signal_reaches_every_rank_once_whether_sent_to_the_group_or_to_one_process() {
    let (mut running, supervisor) = start_in_group("USR1 USR2 CONT RTMIN RTMAX");
    let launcher = running.pid.as_raw();
    let (group, supervisor) = (-launcher, supervisor.as_raw());
    let to_both = ["USR1", "CONT", "RTMIN"].map(|name| (name, [group, launcher, group, group]));
    for (name, targets) in to_both.into_iter().chain([("USR2", [group, supervisor, group, group])])
    {
        for target in targets {
            // A second copy would come before the last signal, which goes through both processes.
            for (name, target) in [(name, target), ("RTMAX", launcher)] {
                run(command("bash").args(["-c", &format!("kill -{name} {target}")])).ok();
                assert_eq!([(); 3].map(|()| running.line()), [name; 3], "sent to {target}");
            }
        }
    }
    kill(running.pid, Signal::SIGTERM).unwrap();
    assert_eq!(running.finish().stdout, "");
}

#[test]
fn term_sent_to_the_group_reaches_every_rank_once() {
    let (mut running, supervisor) = start_in_group("TERM");
    // Held back, so that a second copy could not merge with the first.
    kill(supervisor, Signal::SIGSTOP).unwrap();
    await_state(&[supervisor], 'T');
    killpg(running.pid, Signal::SIGTERM).unwrap();
    assert_eq!([running.line(), running.line()], ["TERM"; 2]);
    kill(supervisor, Signal::SIGCONT).unwrap();
    let finished = running.finish();
    assert_eq!((finished.status, finished.stdout.as_str()), (Some(143), "TERM\n"));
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

//! What the program says about itself: `--help`, completions and `tagwire info`.

use crate::support::{TAGWIRE, command, run, tagwire};

#[test]
fn every_command_has_help_with_an_example() {
    let mut commands = vec![String::new()];
    let mut seen = 0;
    while let Some(command) = commands.pop() {
        let help = run(&mut tagwire(&format!("{command} --help"))).ok();
        let example = help.split_once("Example:").map(|(_, example)| example);
        assert!(example.is_some_and(|text| text.contains(&format!("tagwire{command}"))), "{help}");
        let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
        let names = listed.map_while(|line| line.split_whitespace().next());
        commands
            .extend(names.filter(|name| *name != "help").map(|name| format!("{command} {name}")));
        seen += 1;
    }
    assert!(seen > 10);
}

#[test]
fn bash_completes_commands_options_and_their_words() {
    let script = r#"eval "$("$0" completions bash)"
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        _tagwire tagwire "${@: -1}" "${@: -2:1}"
        echo "${COMPREPLY[*]}""#;
    for (typed, offered) in [
        ("tagwire be", "bench"),
        ("tagwire bench lat", "latency latency-mt"),
        ("tagwire bench bw --pl", "--plot"),
        ("tagwire stress --pattern r", "ring random"),
    ] {
        let output = run(command("bash").args(["-c", script, TAGWIRE]).args(typed.split(' '))).ok();
        assert_eq!(output.trim_end(), offered);
    }
    run(&mut tagwire("completions csh")).fails(2, "bash, elvish, fish, powershell, zsh");
}

#[test]
fn info_shows_the_version_and_the_settings_in_force() {
    const NAME: &str = "TAGWIRE_UNEXPECTED_LIMIT";
    let row = |info: &str| info.lines().find(|line| line.starts_with(NAME)).unwrap().to_owned();
    let plain = run(&mut tagwire("info")).ok();
    assert!(plain.starts_with(&format!("tagwire {}\n", env!("CARGO_PKG_VERSION"))));
    assert!(!row(&plain).contains("48"));
    assert!(row(&run(tagwire("info").env(NAME, "48M")).ok()).contains("48"));
    run(tagwire("info").env(NAME, "lots")).fails(1, NAME);
}

//! Settings as users type them. No test changes the process's environment.

use std::os::unix::ffi::OsStringExt;

use super::*;

fn with(name: &str, value: &str) -> Settings {
    Settings::default().set(name, value).unwrap()
}

fn refusal(name: &str, value: &str) -> String {
    Settings::default().set(name, value).expect_err(value).to_string()
}

fn from_pairs(pairs: &[(&str, &[u8])]) -> (Result<Settings, SettingsError>, Vec<String>) {
    let pairs = pairs.iter().map(|&(name, value)| (name.into(), OsString::from_vec(value.into())));
    let mut unknown = Vec::new();
    let settings = Settings::from_variables(pairs, &mut unknown);
    (settings, unknown.iter().map(ToString::to_string).collect())
}

#[test]
fn the_docs_table_matches_the_declarations() {
    let mut table = String::from("| Variable | Default | Values | Meaning |\n|---|---|---|---|\n");
    for Declaration { name, default, help, accepts, .. } in DECLARATIONS {
        table += &format!("| `{name}` | `{default}` | {} | {help} |\n", accepts());
    }
    // Only these tests have that network.
    let table = table.replace(",test,", ",");
    assert!(
        include_str!("../../docs/settings.md").contains(&format!("\n\n{table}\n")),
        "the table in docs/settings.md should be:\n\n{table}"
    );
}

#[test]
fn defaults_are_shown_as_declared() {
    for info in Settings::default().describe() {
        assert!(info.name.starts_with(PREFIX), "{}", info.name);
        assert_eq!(info.value, info.default, "{}", info.name);
    }
}

#[test]
fn described_values_parse_back() {
    let changes = [("transports", "^ud"), ("unexpected_limit", "1.5m"), ("eager_limit", "1025")];
    let network = [("devices", "A:1 b"), ("peer_timeout", "1.5"), ("gid_index", "0")];
    let ip = [("devices", "all"), ("devices", "e* ::1 ^ a 10.0.0.0/8"), ("ports", "7")];
    let fields = [("pkey", "12"), ("sl", "0"), ("traffic_class", "0x6a")];
    for (name, value) in changes.into_iter().chain(network).chain(fields).chain(ip) {
        let settings = with(name, value);
        let set = |copy: Settings, info: &SettingInfo| copy.set(info.name, &info.value);
        assert_ne!(settings, Settings::default());
        assert_eq!(settings.describe().iter().try_fold(Settings::default(), set), Ok(settings));
    }
}

#[test]
fn header_fields_are_read_as_people_write_them() {
    for text in ["0x8003", " '0X8003' ", "8003", "32771", "0x08003"] {
        assert_eq!(with("pkey", text).pkey, Some(PKey(0x8003)), "{text}");
    }
    assert_eq!(
        [with("pkey", "FFFF").pkey, with("pkey", "3").pkey],
        [0xffff, 3].map(PKey).map(Some)
    );
    for text in ["106", "0x6a", "0X6A", "0106"] {
        assert_eq!(with("traffic-class", text).traffic_class, Some(106), "{text}");
    }
    assert_eq!(with("sl", "0xf").service_level, Some(15));
    let keys =
        ["0", "0x8000", "0x10001", "65536", "0x", "-1", "0x8003,0xffff"].map(|it| ("pkey", it));
    for (name, text) in keys.into_iter().chain([("sl", "16"), ("traffic_class", "256")]) {
        assert!(refusal(name, text).contains("it takes"), "{text}");
    }
}

#[test]
fn a_name_means_the_same_in_any_spelling() {
    for name in ["TAGWIRE_EAGER_LIMIT", "eager_limit", "Tagwire-Eager-Limit", " 'eager  limit' "] {
        assert_eq!(with(name, "4k").eager_limit, Some(4096), "{name}");
    }
}

#[test]
fn an_unknown_name_is_refused_with_the_nearest() {
    assert_eq!(
        refusal("credit", "1"),
        "\"credit\" is not a setting; the nearest is TAGWIRE_CREDITS"
    );
    assert!(refusal("eager", "1").ends_with("TAGWIRE_EAGER_LIMIT"));
    assert!(refusal("TAGWIRE_UNEXPECTED", "1").ends_with("TAGWIRE_UNEXPECTED_LIMIT"));
    for name in ["", "TAGWIRE_", "é"] {
        assert!(refusal(name, "1").contains("is not a setting"), "{name}");
    }
}

#[test]
fn only_a_name_that_is_really_near_is_suggested() {
    for (slip, meant) in [
        ("TRANSPORT", "TRANSPORTS"),
        ("TRASNPORTS", "TRANSPORTS"),
        ("REPROT", "REPORT"),
        ("EAGERLIMIT", "EAGER_LIMIT"),
        ("LIMIT_EAGER", "EAGER_LIMIT"),
        ("TIMEOUT", "PEER_TIMEOUT"),
        ("NET_DEVICES", "DEVICES"),
        ("IB_SL", "SL"),
        ("PORT", "PORTS"),
        ("MAX_CONN", "MAX_CONNECTIONS"),
    ] {
        let message = refusal(&format!("TAGWIRE_{slip}"), "1");
        assert!(message.ends_with(&format!("the nearest is TAGWIRE_{meant}")), "{message}");
    }
    for name in
        "ROOT HOME DIR PREFIX VERSION LIB INC BIN PATH SRC CC DEBUG REPO REPORT_DIR".split(' ')
    {
        let message = refusal(&format!("TAGWIRE_{name}"), "1");
        assert!(message.ends_with("is not a setting; `tagwire info` lists those"), "{message}");
    }
}

#[test]
fn inf_is_the_greatest_limit_or_no_timeout() {
    for (name, same) in [
        ("eager_limit", "1M"),
        ("unexpected_limit", "1T"),
        ("pin_budget", "1T"),
        ("max_connections", "1048576"),
        ("credits", "65536"),
        ("peer_timeout", "n"),
        ("stall_report", "off"),
    ] {
        assert_eq!(with(name, " INF "), with(name, same), "{name}");
    }
    for name in ["gid_index", "progress_cpu", "expected_peers", "sl", "report"] {
        assert!(refusal(name, "inf").contains("it takes"), "{name}");
    }
}

#[test]
fn a_size_means_the_same_in_any_spelling() {
    for text in ["16M", "16 MiB", "16MB", "16777216", "16777216 b", " \"16m\" ", "'16384 Ki'"] {
        assert_eq!(with("unexpected_limit", text).unexpected_limit, Some(16 << 20), "{text}");
    }
    for (text, bytes) in
        [("0", 0), ("1.5M", 3 << 19), (".5k", 512), ("1.1K", 1126), ("1T", 1 << 40)]
    {
        assert_eq!(with("unexpected_limit", text).unexpected_limit, Some(bytes), "{text}");
    }
}

#[test]
fn a_bad_size_is_refused_with_the_range() {
    let huge = "9".repeat(38) + "T";
    let too_large = ["1099511627777", "1.01T", "18446744073709551616", "16777216T", &huge];
    let malformed =
        ["-1", "-1M", "M", ".", ".K", "1.5", "1.2.3K", "1,5M", "1 6M", "1e3", "4X", "4é"];
    for text in too_large.into_iter().chain(malformed) {
        assert_eq!(
            refusal("unexpected_limit", text),
            format!(
                "TAGWIRE_UNEXPECTED_LIMIT cannot be {text:?}: it takes auto, or a size from 0 to 1 TiB"
            )
        );
    }
}

#[test]
fn the_eager_limit_is_auto_or_a_size() {
    assert_eq!(with("eager_limit", "AUTO").eager_limit, None);
    assert_eq!(with("eager_limit", "0").eager_limit, Some(0));
    assert_eq!(with("eager_limit", "1M").eager_limit, Some(1 << 20));
    assert!(refusal("eager_limit", "1048577").ends_with("auto, or a size from 0 to 1 MiB"));
}

#[test]
fn credits_stay_in_range() {
    assert_eq!(with("credits", "1").credits, Some(1));
    assert_eq!(with("credits", "65536").credits, Some(65536));
    for text in ["0", "65537", "-1", "4294967297", "many"] {
        assert!(refusal("credits", text).ends_with("from 1 to 65536"), "{text}");
    }
}

#[test]
fn devices_mean_the_same_in_any_spelling() {
    for text in ["mlx5_0:2,rxe0", "MLX5_0 : 2, Rxe0", " 'mlx5_0:02  rxe0,' "] {
        let names = [DeviceName::new("mlx5_0", Some(2)), DeviceName::new("rxe0", None)];
        assert_eq!(*with("devices", text).devices, names, "{text}");
    }
    for text in ["^ib*,10.0.0.0/8,fd00::/8", "^ IB*, ^10.0.0.0 / 8, FD00::/8"] {
        let shown = with("devices", text).describe().swap_remove(1).value;
        assert_eq!(shown, "^ib*,^10.0.0.0/8,^fd00::/8");
    }
    assert_eq!(with("devices", "AUTO"), Settings::default());
    let subnets = ["10.0.0.0/33", "10.0.0/8", "eth0/8", "fd00::/"];
    for text in
        [",", ":1", "rxe0:", "rxe0:0", "rxe0:256", "rxe0:1:1", "^", "a,^"].iter().chain(&subnets)
    {
        assert!(refusal("devices", text).contains("mlx5_0:1"), "{text}");
    }
}

#[test]
fn a_launcher_turns_the_peer_timeout_off_unless_it_is_set() {
    let (minute, off) = (Duration::from_secs(60), Duration::MAX);
    for (text, alone, watched) in
        [("", 10 * minute, off), ("off", off, off), ("10 min", 10 * minute, 10 * minute)]
    {
        let settings = with("peer_timeout", text);
        assert_eq!(settings.longest_silence(), alone, "{text}");
        assert_eq!(settings.watched().longest_silence(), watched, "{text}");
    }
}

#[test]
fn a_time_means_the_same_in_any_spelling() {
    for text in ["90", "90s", "90 Seconds", "1.5 MIN", "90000ms", ".025h"] {
        assert_eq!(with("peer_timeout", text).longest_silence(), Duration::from_secs(90), "{text}");
    }
    for text in ["9ms", "1001h", "-1", "s", "1e3", "nan", "3 days"] {
        assert!(refusal("peer_timeout", text).contains("from 10 ms to 1000 h"), "{text}");
    }
}

#[test]
fn ports_mean_the_same_in_any_spelling_and_a_sites_yield_to_the_users() {
    for text in ["5000-5009", "5000 - 5009", "5000:5009", "5000..5009"] {
        assert_eq!(with("ports", text).ports, Some(5000..=5009), "{text}");
    }
    for text in ["0-9", "9-8", "1-65536", "5000-", "1-2-3", "any"] {
        assert!(refusal("ports", text).contains("from 1 to 65535"), "{text}");
    }
    let at_site = |ports| with("ports", ports).or_ports("range", "7-8").unwrap().ports;
    assert_eq!([at_site("auto"), at_site("9")], [Some(7..=8), Some(9..=9)]);
}

#[test]
fn a_switch_takes_the_usual_words() {
    for (on, off) in [("1", "0"), ("y", "N"), ("ON", "Off"), ("yes", "NO"), ("True", "false")] {
        assert!(with("report", on).report, "{on}");
        assert!(!with("coalesce", off).coalesce, "{off}");
    }
    assert!(refusal("single_copy", "2").ends_with("on/off, 1/0, yes/no or true/false"));
}

#[test]
fn transports_are_listed_or_left_out() {
    for text in [
        "rc,ud",
        "RC, UD",
        "ud rc",
        "rc,,ud,rc,",
        "^shm,xrc,udp,tcp,test",
        "^ shm, ^XRC, ^udp, ^tcp, ^test",
    ] {
        let set = with("transports", text).transports;
        assert_eq!(set.to_string(), "rc,ud", "{text}");
        assert!(set.allows(TransportName::Ud) && !set.allows(TransportName::Udp), "{text}");
    }
    assert_eq!(with("transports", "shm,rc,xrc,ud,udp,tcp,test"), with("transports", "ALL"));
}

#[test]
fn an_unclear_or_empty_transport_list_is_refused_with_the_names() {
    for text in ["sctp", "rc,sctp", "^sctp", "rc,^ud", "^", ",", "^shm,rc,xrc,ud,udp,tcp,test"] {
        assert!(refusal("transports", text).contains("a list from shm,rc,xrc,ud,udp"), "{text}");
    }
}

#[test]
fn an_empty_value_restores_the_default() {
    for text in ["", "  ", "\"\""] {
        assert_eq!(with("credits", "2").set("credits", text), Ok(Settings::default()));
    }
}

#[test]
fn the_environment_sets_known_names_and_warns_of_unknown_ones() {
    let (settings, warnings) = from_pairs(&[
        ("CREDITS", b"\xff"),
        ("TAGWIRE_TRANSPORT", b"shm"),
        ("tagwire_credits", b"2"),
        ("TAGWIRE_REPORT", b""),
    ]);
    assert_eq!(settings, Ok(with("credits", "2")));
    assert_eq!(
        warnings,
        ["\"TAGWIRE_TRANSPORT\" is not a setting; the nearest is TAGWIRE_TRANSPORTS"]
    );
}

#[test]
fn the_documented_spelling_of_a_variable_wins() {
    let (exact, other) = (("TAGWIRE_CREDITS", &b"2"[..]), ("tagwire_credits", &b"3"[..]));
    for pairs in [[exact, other], [other, exact]] {
        assert_eq!(from_pairs(&pairs).0, Ok(with("credits", "2")));
    }
}

#[test]
fn a_bad_variable_fails_without_hiding_warnings() {
    let (settings, warnings) = from_pairs(&[("TAGWIRE_CREDITS", b"\xff"), ("TAGWIRE_X", b"1")]);
    assert_eq!(settings, Err(SettingsError::NotUtf8 { name: "TAGWIRE_CREDITS" }));
    assert_eq!(warnings.len(), 1);
    let (settings, _) = from_pairs(&[("TAGWIRE_CREDITS", b"0")]);
    assert!(matches!(settings, Err(SettingsError::InvalidValue { name: "TAGWIRE_CREDITS", .. })));
}

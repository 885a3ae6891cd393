//! The staged `libtagwire`, its header and its examples. The cases for each call are in `capi/tests`.

mod staged;

use std::collections::BTreeSet;
use std::fs;

use tempfile::tempdir;

use self::staged::{C99, ROOT, build_cases, shell};

const FLAGS: &str = "$(pkg-config --cflags --libs tagwire)";
const RING_OF_THREE: &str = "counted to 300 in 100 laps of 3 ranks\n";

fn run(script: &str) -> String {
    shell(tempdir().unwrap().path(), script)
}

fn symbols(listing: &str) -> BTreeSet<String> {
    let columns = listing.lines().filter(|line| line.contains(' '));
    columns.filter_map(|line| line.split(' ').next_back()).map(String::from).collect()
}

/// The header's functions, as the preprocessor leaves them.
fn declared() -> BTreeSet<String> {
    let code = run(r#"cc -E -P "$STAGE/include/tagwire.h""#);
    let before_brackets = code.split('(').filter_map(|it| it.rsplit([' ', '*', '\n']).next());
    let is_function = |it: &&str| it.starts_with("tagwire_") && !it.ends_with(')');
    before_brackets.filter(is_function).map(String::from).collect()
}

#[test]
fn every_call_works_and_refuses_bad_arguments() {
    let folder = tempdir().unwrap();
    build_cases(folder.path());
    let run = |script| shell(folder.path(), script);
    let called = symbols(&run("nm --undefined-only cases"));
    assert_eq!(declared().difference(&called).next(), None, "no case calls it");

    // No panic's message is among what it prints.
    let output = run("./cases 2>&1 | tee /dev/stderr");
    assert!(output.ends_with("\npassed\n") && !output.contains("panicked"), "{output}");
    assert_eq!(run(r#""$STAGE/bin/tagwire" run -n 4 ./cases rank"#), "passed\n".repeat(4));
    let checked = run("valgrind --quiet --error-exitcode=1 --fair-sched=yes \
         --leak-check=full --show-possibly-lost=no --errors-for-leak-kinds=definite,indirect ./cases");
    assert_eq!(checked, "passed\n");
}

#[test]
fn a_wait_for_the_launcher_holds_up_no_other_thread() {
    let folder = tempdir().unwrap();
    build_cases(folder.path());
    let output = shell(folder.path(), r#""$STAGE/bin/tagwire" run -n 8 ./cases slow-launcher"#);
    assert_eq!(output, "passed\n".repeat(8));
}

#[test]
fn both_libraries_export_the_header_and_nothing_else() {
    let declared = declared();
    assert!(declared.contains("tagwire_open") && !declared.contains("tagwire_post"));
    assert_eq!(symbols(&run(r#"nm -D --defined-only "$STAGE/lib/libtagwire.so""#)), declared);
    assert_eq!(symbols(&run(r#"nm -g --defined-only "$STAGE/lib/libtagwire.a""#)), declared);
}

#[test]
fn header_is_clean_as_cxx_and_its_version_is_the_packages() {
    let output = run(&format!(
        r#"echo '#include <tagwire.h>
        #include <cstdio>
        int main() {{
            std::printf("%d.%d.%d ", TAGWIRE_VERSION_MAJOR, TAGWIRE_VERSION_MINOR, TAGWIRE_VERSION_PATCH);
            return std::puts(tagwire_version()) < 0 || tagwire_close(nullptr) != TAGWIRE_ERR_ARGUMENT;
        }}' >version.cc
        for standard in c++11 c++20; do
            c++ -std=$standard -pedantic -Wall -Wextra -Werror version.cc {FLAGS}
        done
        ./a.out; pkg-config --modversion tagwire"#
    ));
    assert_eq!(output, format!("{0} {0}\n{0}\n", env!("CARGO_PKG_VERSION")));
}

#[test]
fn ring_builds_by_pkg_config_against_a_moved_install_and_runs() {
    let output = run(&format!(
        r#"mkdir moved; cp -a "$STAGE"/{{include,lib}} moved; export PKG_CONFIG_PATH=$PWD/moved/lib/pkgconfig
        {C99} "$ROOT/examples/c/ring.c" -o ring {FLAGS}
        env -u LD_LIBRARY_PATH ldd ring | grep "libtagwire.so.0 => $PWD/moved/" >&2
        ./ring; "$STAGE/bin/tagwire" run -n 3 ./ring"#
    ));
    assert_eq!(output, format!("counted to 100 in 100 laps of 1 ranks\n{RING_OF_THREE}"));
}

/// With link-time optimisation, each library has its own copy of the symbols that Rust cannot rename.
#[test]
fn archive_links_by_pkg_config_beside_another_rust_library() {
    let output = run(&format!(
        r#"echo '#[unsafe(no_mangle)] extern "C" fn other() -> bool {{
            std::panic::catch_unwind(|| std::panic::resume_unwind(Box::new(()))).is_err()
        }}' | rustc --edition 2024 --crate-type staticlib -o libother.a -
        echo '#include <stdlib.h>
        _Bool other(void);
        __attribute__((constructor)) static void call(void) {{ if (!other()) abort(); }}' >call.c
        flags=$(pkg-config --static --cflags --libs tagwire)
        flags=${{flags/-ltagwire/-l:libtagwire.a}}
        for order in "libother.a $flags" "$flags libother.a"; do
            {C99} "$ROOT/examples/c/ring.c" call.c -o ring $order
            [[ $(readelf -d ring) != *libtagwire* ]]
            "$STAGE/bin/tagwire" run -n 3 ./ring
        done"#
    ));
    assert_eq!(output, RING_OF_THREE.repeat(2));
}

#[test]
fn runtime_with_its_own_address_exchange_delivers_every_block() {
    let output = run(&format!(r#"{C99} "$ROOT/examples/c/runtime.c" {FLAGS}; ./a.out | sort"#));
    let expected = (0..4).map(|rank| format!("rank {rank} got 400000 correct bytes\n"));
    assert_eq!(output, expected.collect::<String>());
}

#[test]
fn manuals_c_code_is_from_the_examples() {
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let read = |path| fs::read_to_string(format!("{ROOT}/{path}")).unwrap();
    let examples = words(&(read("examples/c/ring.c") + &read("examples/c/runtime.c")));
    let page = read("docs/embedding.md");
    let blocks: Vec<_> = page.split("```").filter_map(|it| it.strip_prefix("c\n")).collect();
    assert!(!blocks.is_empty());
    for block in blocks {
        assert!(examples.contains(&words(block)), "no example has this:\n{block}");
    }
}

#[test]
fn why_sees_the_waits_of_the_c_api() {
    let output = run(&format!(
        r#"echo '#include <tagwire.h>
        int main(void) {{
            tagwire_endpoint *endpoint;
            tagwire_request request;
            uint32_t rank;
            size_t index;
            if (tagwire_join(NULL, &endpoint, &rank, NULL)) return 1;
            if (rank == 0) return tagwire_probe(endpoint, 1, 5, 0, NULL, NULL);
            tagwire_recv_args args = {{.size = sizeof args, .source = 0, .bits = 6}};
            return tagwire_irecv(endpoint, &args, &request) || tagwire_wait_any(endpoint, &request, 1, &index, NULL);
        }}' >hang.c
        {C99} hang.c {FLAGS}
        "$STAGE/bin/tagwire" run -n 2 ./a.out & trap "kill $!" EXIT
        until "$STAGE/bin/tagwire" why $! >answer && grep -q ': deadlock' answer; do kill -0 $!; sleep 0.1; done
        tail -n +2 answer"#
    ));
    assert_eq!(
        output,
        "  rank 0 waits in a probe for a message from rank 1, tag 5, on context 0\n  \
         rank 1 waits in a receive from rank 0, tag 6, on context 0\n"
    );
}

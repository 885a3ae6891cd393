//! Binds `random-program` to Open MPI's ABI, and `random-program-mpich` to MPICH's, which Intel MPI
//! shares. A job picks the library by `LD_LIBRARY_PATH`, so no other MPI is needed to build them.

#[expect(dead_code, reason = "only the names are needed here")]
#[path = "src/plan/elements.rs"]
mod elements;

use std::{env, fs, path::Path, process::Command};

/// Those of `mpi.h`'s macros that bindgen cannot evaluate, with their types.
const CONSTANTS: [(&str, &str); 13] = [
    ("MPI_COMM_NULL", "MPI_Comm"),
    ("MPI_COMM_SELF", "MPI_Comm"),
    ("MPI_COMM_WORLD", "MPI_Comm"),
    ("MPI_ERRORS_RETURN", "MPI_Errhandler"),
    ("MPI_INFO_NULL", "MPI_Info"),
    ("MPI_INT64_T", "MPI_Datatype"),
    ("MPI_UINT8_T", "MPI_Datatype"),
    ("MPI_MESSAGE_NULL", "MPI_Message"),
    ("MPI_REQUEST_NULL", "MPI_Request"),
    ("MPI_STATUS_IGNORE", "StatusPointer"),
    ("MPI_NO_OP", "MPI_Op"),
    ("MPI_REPLACE", "MPI_Op"),
    ("MPI_SUM", "MPI_Op"),
];

fn main() {
    println!("cargo::rerun-if-changed=src/plan/elements.rs");
    println!("cargo::rerun-if-env-changed=MPICC");
    let out = env::var("OUT_DIR").expect("cargo sets it");
    env::set_current_dir(&out).expect("cargo makes it");
    fs::write("constants.c", constants_in_c()).expect("a writable folder");

    let open_mpi = env::var("MPICC").unwrap_or_else(|_| "mpicc.openmpi".into());
    bind("random-program", &open_mpi, out.as_ref());
    for flag in run(Command::new(open_mpi).arg("--showme:link")).split_whitespace() {
        link("random-program", flag);
    }
    let bindings = bind("random-program-mpich", "mpicc.mpich", out.as_ref());
    link("random-program-mpich", &stand_in_for_mpich(&bindings, &out));
}

fn link(program: &str, argument: &str) {
    println!("cargo::rustc-link-arg-bin={program}={argument}");
}

/// A library to link to, with the name that every MPICH but Debian's gives its own.
fn stand_in_for_mpich(bindings: &str, out: &str) -> String {
    let names = bindings.split("pub fn ").skip(1).filter_map(|rest| rest.split([' ', '(']).next());
    let functions = names.filter(|name| name.starts_with("MPI_"));
    let text: String = functions.map(|name| format!("void {name}(void) {{}}\n")).collect();
    fs::write("stand-in.c", text).expect("a writable folder");
    let flags = ["-shared", "-Wl,-soname,libmpi.so.12", "stand-in.c", "-o", "stand-in.so"];
    run(Command::new("cc").args(flags));
    format!("{out}/stand-in.so")
}

/// Writes `PROGRAM.rs`, links the constants to the program, and gives the bindings.
fn bind(program: &str, mpicc: &str, out: &Path) -> String {
    let flags = run(Command::new(mpicc).arg("-show"));
    let bindings = bindgen::builder()
        .header("constants.c")
        .clang_args(flags.split_whitespace().filter(|flag| flag.starts_with("-I")))
        .allowlist_item("MPI_.*|StatusPointer|predefined_datatype")
        .blocklist_var(CONSTANTS.map(|(name, _)| name).join("|"))
        .layout_tests(false)
        .formatter(bindgen::Formatter::None)
        .generate()
        .expect("mpi.h is sound")
        .to_string();
    let constants = CONSTANTS.map(|(name, kind)| {
        format!(
            "unsafe extern \"C\" {{ #[link_name = \"the_{name}\"] pub static {name}: {kind}; }}"
        )
    });
    fs::write(format!("{program}.rs"), bindings.clone() + &constants.concat())
        .expect("a writable folder");

    let object = out.join(format!("{program}.o"));
    run(Command::new(mpicc).args(["-c", "-fPIC", "constants.c", "-o"]).arg(&object));
    link(program, &object.to_string_lossy());
    bindings
}

fn constants_in_c() -> String {
    let mut text = String::from("#include <mpi.h>\ntypedef MPI_Status *StatusPointer;\n");
    for (name, kind) in CONSTANTS {
        text += &format!("const {kind} the_{name} = {name};\n");
    }
    text += "int predefined_datatype(unsigned place, MPI_Datatype *found) {\n";
    for (place, elements::Element { name, .. }) in elements::ELEMENTS.iter().enumerate() {
        text += &format!(
            "#ifdef {name}\nif (place == {place}) return (*found = {name}) != MPI_DATATYPE_NULL;\n#endif\n"
        );
    }
    text + "return 0;\n}\n"
}

fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| {
        panic!("cannot run {command:?}: {error}; try `make test-packages`")
    });
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

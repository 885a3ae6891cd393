//! libfabric unloads its providers at exit, when a helper thread may still run this one's code.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
}

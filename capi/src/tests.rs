//! What C cannot test. The rest is in `capi/tests`, which `tests/mpi` runs against the staged install.

use std::ffi::CStr;
use std::path::Path;
use std::{env, fs, ptr};

use crate::endpoint::{tagwire_close, tagwire_open};
use crate::guard::Endpoint;
use crate::progress::tagwire_progress;
use crate::status::*;

#[test]
fn header_is_what_cbindgen_makes() {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(package.join("cbindgen.toml")).unwrap();
    let builder = cbindgen::Builder::new().with_config(config).with_src(package.join("src/lib.rs"));
    let (mut made, header) = (Vec::new(), package.join("include/tagwire.h"));
    builder.generate().unwrap().write(&mut made);
    if env::var_os("UPDATE_HEADER").is_some() {
        fs::write(&header, &made).unwrap();
    }
    assert!(fs::read(header).unwrap() == made, "tagwire.h is stale; run `make header`");
}

#[test]
fn panic_becomes_a_status_and_shuts_the_endpoint_down() {
    let mut endpoint = ptr::null_mut();
    // SAFETY: the header's contract.
    unsafe {
        assert_eq!(tagwire_open(ptr::null(), &mut endpoint), TAGWIRE_OK);
        let status: Status = Endpoint::call(endpoint, |call| call.with(|_| panic!("a bug")));
        assert_eq!(status, TAGWIRE_ERR_INTERNAL);
        assert!(CStr::from_ptr(tagwire_last_error()).to_str().unwrap().contains("internal error"));
        assert_eq!(tagwire_progress(endpoint, ptr::null_mut(), 0), TAGWIRE_ERR_CLOSED as i32);
        assert_eq!(tagwire_close(endpoint), TAGWIRE_ERR_CLOSED);
    }
}

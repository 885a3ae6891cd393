//! The few declarations of `pmix.h` that are used. A test holds each against the installed header.

use std::ffi::{CStr, c_char, c_int};

use libloading::os::unix::{self, RTLD_GLOBAL, RTLD_NOW};

pub type Status = c_int;

pub const SUCCESS: Status = 0;
pub const ERR_NOT_FOUND: Status = -46;
pub const RANK_WILDCARD: u32 = u32::MAX - 1;
pub const GLOBAL: u8 = 3;
pub const BOOL: u16 = 1;
pub const INT: u16 = 6;
pub const UINT32: u16 = 14;
pub const BYTE_OBJECT: u16 = 27;
pub const JOB_SIZE: &CStr = c"pmix.job.size";
pub const COLLECT_DATA: &CStr = c"pmix.collect";
pub const TIMEOUT: &CStr = c"pmix.timeout";

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Proc {
    pub nspace: [c_char; 256],
    pub rank: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Bytes {
    pub bytes: *mut c_char,
    pub size: usize,
}

#[repr(C)]
pub union Data {
    pub flag: bool,
    pub integer: c_int,
    pub uint32: u32,
    pub bo: Bytes,
    _largest: [usize; 3],
}

#[repr(C)]
pub struct Value {
    pub kind: u16,
    pub data: Data,
}

#[repr(C)]
pub struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

impl Info {
    pub fn flag(name: &CStr) -> Self {
        Self::new(name, Value { kind: BOOL, data: Data { flag: true } })
    }

    pub fn integer(name: &CStr, integer: c_int) -> Self {
        Self::new(name, Value { kind: INT, data: Data { integer } })
    }

    fn new(name: &CStr, value: Value) -> Self {
        let mut key = [0; _];
        key[..name.count_bytes()].copy_from_slice(name.to_bytes());
        Self { key, flags: 0, value }
    }
}

/// Declares each function once, for the loader and for the test.
macro_rules! functions {
    ($($field:ident = $name:ident($($argument:ty),*) -> $result:ty;)*) => {
        #[derive(Debug)]
        pub struct Library {
            $(pub $field: unsafe extern "C" fn($($argument),*) -> $result,)*
        }

        impl Library {
            /// Loads it for good, since it starts a thread. Its plug-ins may need its symbols.
            pub fn load() -> Result<Self, libloading::Error> {
                // SAFETY: its initialisers are sound, the types are the header's, and it is never
                // unloaded.
                unsafe {
                    let library = unix::Library::open(Some("libpmix.so.2"), RTLD_NOW | RTLD_GLOBAL)?;
                    let library = std::mem::ManuallyDrop::new(library);
                    Ok(Self { $($field: *library.get(stringify!($name).as_bytes())?,)* })
                }
            }
        }

        #[cfg(test)]
        const FUNCTIONS: &[(&str, &[&str], &str)] =
            &[$((stringify!($name), &[$(stringify!($argument)),*], stringify!($result))),*];
    };
}

functions! {
    init = PMIx_Init(*mut Proc, *mut Info, usize) -> Status;
    finalize = PMIx_Finalize(*const Info, usize) -> Status;
    put = PMIx_Put(u8, *const c_char, *mut Value) -> Status;
    commit = PMIx_Commit() -> Status;
    fence = PMIx_Fence(*const Proc, usize, *const Info, usize) -> Status;
    get = PMIx_Get(*const Proc, *const c_char, *const Info, usize, *mut *mut Value) -> Status;
    error_string = PMIx_Error_string(Status) -> *const c_char;
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;
    use std::process::Command;

    use super::*;

    /// A type in C's words.
    fn in_c(rust: &str) -> String {
        match rust.trim().strip_prefix('*').and_then(|rest| rest.trim().split_once(' ')) {
            Some(("const", target)) => format!("{} const *", in_c(target)),
            Some((_, target)) => format!("{} *", in_c(target)),
            None => match rust.trim() {
                "usize" => "size_t".into(),
                "u8" => "uint8_t".into(),
                "c_char" => "char".into(),
                "Status" => "int".into(),
                name => format!("pmix_{}_t", name.to_lowercase()),
            },
        }
    }

    fn compile(claims: &[String]) -> Result<(), String> {
        let flags = Command::new("pkg-config").args(["--cflags", "pmix"]).output().unwrap();
        assert!(flags.status.success(), "install libpmix-dev");
        let claims = claims.iter().map(|claim| format!("_Static_assert({claim}, \"\");\n"));
        let file = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
        let head = "#include <stddef.h>\n#include <pmix.h>\n".to_owned();
        std::fs::write(&file, claims.fold(head, |source, line| source + &line)).unwrap();
        let mut cc = Command::new("cc");
        cc.args(String::from_utf8_lossy(&flags.stdout).split_whitespace());
        let output = cc.arg("-fsyntax-only").arg(file.path()).output().unwrap();
        output.status.success().then_some(()).ok_or(String::from_utf8_lossy(&output.stderr).into())
    }

    #[test]
    fn the_declarations_are_the_headers() {
        macro_rules! numbers {
            ($($name:ident)*) => { [$(format!("(PMIX_{}) == {}", stringify!($name), $name)),*] };
        }
        let mut claims =
            numbers!(SUCCESS ERR_NOT_FOUND RANK_WILDCARD GLOBAL BOOL INT UINT32 BYTE_OBJECT)
                .to_vec();
        for (name, text) in
            [("JOB_SIZE", JOB_SIZE), ("COLLECT_DATA", COLLECT_DATA), ("TIMEOUT", TIMEOUT)]
        {
            claims.push(format!("__builtin_strcmp(PMIX_{name}, {text:?}) == 0"));
        }
        let layouts = [
            ("sizeof(pmix_proc_t)", size_of::<Proc>()),
            ("offsetof(pmix_proc_t, rank)", offset_of!(Proc, rank)),
            ("sizeof(pmix_value_t)", size_of::<Value>()),
            ("sizeof(pmix_data_type_t)", size_of_val(&INT)),
            ("offsetof(pmix_value_t, type)", offset_of!(Value, kind)),
            ("offsetof(pmix_value_t, data.flag)", offset_of!(Value, data.flag)),
            ("offsetof(pmix_value_t, data.integer)", offset_of!(Value, data.integer)),
            ("offsetof(pmix_value_t, data.uint32)", offset_of!(Value, data.uint32)),
            ("offsetof(pmix_value_t, data.bo.bytes)", offset_of!(Value, data.bo.bytes)),
            ("offsetof(pmix_value_t, data.bo.size)", offset_of!(Value, data.bo.size)),
            ("sizeof(pmix_info_t)", size_of::<Info>()),
            ("offsetof(pmix_info_t, flags)", offset_of!(Info, flags)),
            ("offsetof(pmix_info_t, value)", offset_of!(Info, value)),
        ];
        claims.extend(layouts.map(|(theirs, ours)| format!("{theirs} == {ours}")));
        claims.extend(FUNCTIONS.iter().map(|(name, arguments, result)| {
            let arguments: Vec<_> = arguments.iter().map(|it| in_c(it)).collect();
            let arguments = if arguments.is_empty() { "void".into() } else { arguments.join(", ") };
            format!(
                "__builtin_types_compatible_p(__typeof__({name}), {}({arguments}))",
                in_c(result)
            )
        }));
        compile(&claims).unwrap_or_else(|complaint| panic!("{complaint}"));
        assert!(compile(&["PMIX_INT == 7".into()]).is_err());
    }
}

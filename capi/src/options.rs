//! What an endpoint is opened with.

use std::ffi::{CStr, c_char, c_void};
use std::mem::offset_of;

use tagwire::Settings;

use crate::growable::{self, Growable};
use crate::guard::guarded;
use crate::status::*;

/// Flag of tagwire_options: any number of threads may call at once, at the cost of a lock.
pub const TAGWIRE_THREADS: u32 = 0x100;
/// Flag of tagwire_options: the `TAGWIRE_*` environment variables are not read.
pub const TAGWIRE_IGNORE_ENVIRONMENT: u32 = 0x200;
/// Flag of tagwire_options: a launcher watches the ranks, so the peer timeout defaults to off.
pub const TAGWIRE_WATCHED: u32 = 0x400;

/// One of the settings that `tagwire info` lists. Its layout never changes.
#[repr(C)]
pub struct Setting {
    /// Such as "TAGWIRE_EAGER_LIMIT" or "eager-limit".
    pub name: *const c_char,
    /// Such as "64 KiB". Empty means the default.
    pub value: *const c_char,
}

/// How to open an endpoint. Null in its place is the same as all zeros.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Options {
    /// sizeof(tagwire_options)
    pub size: usize,
    /// TAGWIRE_THREADS, TAGWIRE_IGNORE_ENVIRONMENT, TAGWIRE_WATCHED
    pub flags: u64,
    /// Applied in order, after the environment's.
    pub settings: *const Setting,
    /// How many those are.
    pub setting_count: usize,
}

// SAFETY: see the fields.
unsafe impl Growable for Options {
    const NAME: &str = "tagwire_options";
    const LEAST: usize = offset_of!(Options, settings);
}

/// # Safety
/// It is null or a C string.
unsafe fn text<'a>(text: *const c_char, name: &'static str) -> Result<&'a str> {
    // SAFETY: as promised.
    let text = unsafe { CStr::from_ptr(required(text, name)?.as_ptr()) };
    text.to_str().map_err(|_| fail(TAGWIRE_ERR_SETTING, format_args!("{text:?} is not UTF-8")))
}

/// The settings, and whether the endpoint is for threads.
///
/// # Safety
/// The header's contract for the struct.
pub(crate) unsafe fn read(options: *const Options) -> Result<(Settings, bool)> {
    if options.is_null() {
        return Ok((Settings::from_env()?, false));
    }
    // SAFETY: as promised, here and below.
    let options = unsafe { growable::read(options, "options")? };
    check_flags(
        options.flags,
        (TAGWIRE_THREADS | TAGWIRE_IGNORE_ENVIRONMENT | TAGWIRE_WATCHED).into(),
    )?;
    let has = |flag| options.flags & u64::from(flag) != 0;
    let mut settings =
        if has(TAGWIRE_IGNORE_ENVIRONMENT) { Settings::default() } else { Settings::from_env()? };
    // SAFETY: as above.
    unsafe {
        for it in array(options.settings, options.setting_count, "settings")?.as_ref() {
            settings = settings.set(text(it.name, "name")?, text(it.value, "value")?)?;
        }
    }
    let settings = if has(TAGWIRE_WATCHED) { settings.watched() } else { settings };
    Ok((settings, has(TAGWIRE_THREADS)))
}

/// Is shown one setting. The texts are valid until it returns.
pub type SettingFn = Option<
    unsafe extern "C" fn(
        context: *mut c_void,
        name: *const c_char,
        value: *const c_char,
        default_value: *const c_char,
        help: *const c_char,
    ),
>;

/// Calls `show` for every setting, with the value that an endpoint with these options would have.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tagwire_describe_settings(
    options: *const Options,
    show: SettingFn,
    context: *mut c_void,
) -> Status {
    guarded(|| {
        let show = show.ok_or_else(|| fail(TAGWIRE_ERR_ARGUMENT, "`show` is null"))?;
        // SAFETY: the header's contract.
        for it in unsafe { read(options)? }.0.describe() {
            let texts = [it.name, &it.value, it.default, it.help].map(c_text);
            let [name, value, default, help] = texts.each_ref().map(|text| text.as_ptr());
            // SAFETY: the header's contract.
            unsafe { show(context, name, value, default, help) };
        }
        Ok(TAGWIRE_OK)
    })
}

//! Name look-ups in a static binary. In a pod there are none: the coordinator is given by its IP.

/// Static glibc loads the modules that `/etc/nsswitch.conf` names from whatever image it runs in,
/// and can crash on them. `files` and `dns` are built in from glibc 2.34, so keep to those.
#[cfg(all(target_os = "linux", target_env = "gnu", target_feature = "crt-static"))]
#[expect(unsafe_code)]
pub fn keep_to_built_in_modules() {
    use std::ffi::{c_char, c_int};
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    // SAFETY: this is the declaration in <nss.h>, both strings are static and end in NUL, and no
    // other thread exists yet.
    unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
}

#[cfg(not(all(target_os = "linux", target_env = "gnu", target_feature = "crt-static")))]
pub fn keep_to_built_in_modules() {}

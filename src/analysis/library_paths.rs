//! The places where code lives that is not the user's to edit.

use std::path::Path;

/// A path fits if it has one of the starts, or one of the parts anywhere.
struct Places {
    starts: &'static [&'static str],
    parts: &'static [&'static str],
}

impl Places {
    fn hold(&self, path: &str) -> bool {
        self.starts.iter().any(|start| path.starts_with(start))
            || self.parts.iter().any(|part| path.contains(part))
    }
}

#[rustfmt::skip]
const TOOLCHAINS: Places = Places {
    starts: &[
        "/usr/include/", "/usr/lib/", "/usr/lib32/", "/usr/lib64/", "/usr/share/", "/usr/src/rustc-",
        "/usr/local/include/", "/usr/local/lib/", "/usr/local/lib64/", "/usr/local/go/", "/usr/local/cuda",
        "/opt/rh/", "/opt/intel/", "/opt/nvidia/", "/opt/rocm", "/nix/store/", "/gnu/store/",
        "/rustc/", "/rust/deps/", "library/core/", "library/alloc/", "library/std/", "sysdeps/",
    ],
    parts: &[
        "/include/c++/", "/lib/clang/", "/lib/gcc/", "/lib/rustlib/", "/sysroot/", "/libstdc++-v3/", "/libgcc/",
        "/sysdeps/",
    ],
};

#[rustfmt::skip]
const PACKAGES: Places = Places {
    starts: &["/usr/src/debug/"],
    parts: &[
        "/.cargo/", "/pkg/mod/", "/.conan/", "/.conan2/", "/vcpkg/", "/vcpkg_installed/",
        "/site-packages/", "/node_modules/", "/conda-bld/", "/feedstock_root/", "/.linuxbrew/",
    ],
};

const CARGO_CACHES: [&str; 2] = ["/registry/src/", "/git/checkouts/"];

#[rustfmt::skip]
const INSTALLED: Places = Places {
    starts: &[
        "/lib/", "/lib32/", "/lib64/", "/bin/", "/sbin/", "/usr/lib/", "/usr/lib32/", "/usr/lib64/",
        "/usr/libexec/", "/usr/bin/", "/usr/sbin/", "/nix/store/", "/gnu/store/", "/snap/", "[",
    ],
    parts: &["/site-packages/"],
};

#[rustfmt::skip]
const VENDORED: [&str; 10] = [
    "vendor", "vendored", "third_party", "third-party", "thirdparty", "3rdparty", "external", "extern", "deps", "_deps",
];

/// A system header, or part of a standard library.
pub fn is_toolchain(source: &Path) -> bool {
    TOOLCHAINS.hold(&source.to_string_lossy())
}

/// `executables` are those of the profile.
pub fn is_library(source: &Path, executables: &[&Path]) -> bool {
    is_toolchain(source) || is_cached(&source.to_string_lossy()) || is_vendored(source, executables)
}

/// A crate of the user's may be called `registry`. Cargo's folders have a hash in the name after it.
fn is_cached(source: &str) -> bool {
    let has_hash = |rest: &str| {
        rest.split_once('/')
            .and_then(|(folder, _)| folder.rsplit_once('-'))
            .is_some_and(|(_, hash)| hash.len() == 16)
    };
    PACKAGES.hold(source)
        || CARGO_CACHES.iter().any(|cache| source.split_once(cache).is_some_and(|(_, rest)| has_hash(rest)))
}

/// A folder that also holds the program, as in `~/external/project/build/program`, does not count.
/// Nor does a Rust module of that name: a vendored crate has a `src` of its own.
fn is_vendored(source: &Path, executables: &[&Path]) -> bool {
    let is_module = |folder: &Path| {
        source.extension().is_some_and(|extension| extension == "rs")
            && folder.iter().any(|part| part == "src")
            && source.strip_prefix(folder).is_ok_and(|rest| rest.iter().all(|part| part != "src"))
    };
    source.ancestors().skip(1).any(|folder| {
        folder
            .file_name()
            .is_some_and(|name| VENDORED.iter().any(|vendored| name.eq_ignore_ascii_case(vendored)))
            && !executables.iter().any(|executable| executable.starts_with(folder))
            && !is_module(folder)
    })
}

/// A binary that a package manager put there. Its debug information names folders that are gone.
pub fn is_installed(module: &str) -> bool {
    INSTALLED.hold(module)
}

#[test]
fn a_rust_module_is_not_vendored_by_its_name() {
    let is_library = |path| is_library(Path::new(path), &[]);
    assert!(!is_library("/app/src/external/client.rs") && !is_library("/app/src/net/deps/mod.rs"));
    assert!(is_library("/usr/src/app/vendor/serde/src/lib.rs") && is_library("/app/src/external/zlib.c"));
}

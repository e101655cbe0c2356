//! Recognising, by its path, code that is not the user's to edit: toolchains, package caches and vendored folders.

use std::path::Path;

/// A path matches if it starts with one of the prefixes, or contains one of the substrings.
struct PathPatterns {
    prefixes: &'static [&'static str],
    substrings: &'static [&'static str],
}

impl PathPatterns {
    fn matches(&self, path: &str) -> bool {
        self.prefixes.iter().any(|prefix| path.starts_with(prefix))
            || self.substrings.iter().any(|substring| path.contains(substring))
    }
}

#[rustfmt::skip]
const TOOLCHAINS: PathPatterns = PathPatterns {
    prefixes: &[
        "/usr/include/", "/usr/lib/", "/usr/lib32/", "/usr/lib64/", "/usr/share/", "/usr/src/rustc-",
        "/usr/local/include/", "/usr/local/lib/", "/usr/local/lib64/", "/usr/local/go/", "/usr/local/cuda",
        "/opt/rh/", "/opt/intel/", "/opt/nvidia/", "/opt/rocm", "/nix/store/", "/gnu/store/",
        "/rustc/", "/rust/deps/", "library/core/", "library/alloc/", "library/std/", "sysdeps/", "<frozen ",
        "node:", "/_/GOROOT/",
    ],
    substrings: &[
        "/include/c++/", "/lib/clang/", "/lib/gcc/", "/lib/rustlib/", "/sysroot/", "/libstdc++-v3/", "/libgcc/",
        "/sysdeps/",
        // cgo generates these files, which lie between the Go and the C side of every call.
        "cgo-gcc-prolog", "cgo-gcc-export-header-prolog", "_cgo_gotypes.go", "_cgo_export.c",
    ],
};

#[rustfmt::skip]
const PACKAGES: PathPatterns = PathPatterns {
    prefixes: &["/usr/src/debug/"],
    substrings: &[
        "/.cargo/", "/pkg/mod/", "/.conan/", "/.conan2/", "/vcpkg/", "/vcpkg_installed/",
        "/site-packages/", "/dist-packages/", "/node_modules/", "/conda-bld/", "/feedstock_root/", "/.linuxbrew/",
        "/lib/python3.", "/lib64/python3.",
    ],
};

const CARGO_CACHES: [&str; 2] = ["/registry/src/", "/git/checkouts/"];

#[rustfmt::skip]
const INSTALLED: PathPatterns = PathPatterns {
    prefixes: &[
        "/lib/", "/lib32/", "/lib64/", "/bin/", "/sbin/", "/usr/lib/", "/usr/lib32/", "/usr/lib64/",
        "/usr/libexec/", "/usr/bin/", "/usr/sbin/", "/nix/store/", "/gnu/store/", "/snap/",
    ],
    substrings: &["/site-packages/", "/dist-packages/", "rustup/toolchains/"],
};

#[rustfmt::skip]
const VENDORED: [&str; 10] = [
    "vendor", "vendored", "third_party", "third-party", "thirdparty", "3rdparty", "external", "extern", "deps", "_deps",
];

/// Whether a source file is a system header or part of a standard library.
pub fn is_toolchain(source: &Path) -> bool {
    TOOLCHAINS.matches(&source.to_string_lossy())
}

/// Whether a source file belongs to a toolchain, a cached package or a vendored folder. `executables` are the paths of
/// the profile's executables.
pub fn is_library(source: &Path, executables: &[&Path]) -> bool {
    is_toolchain(source) || is_cached(&source.to_string_lossy()) || is_vendored(source, executables)
}

/// Whether the part of `path` inside `folder` marks it as a library's, as `vendor/` or `.venv/lib/` does.
pub fn is_library_below(folder: &Path, path: &Path) -> bool {
    // Someone who names a package cache itself, such as `~/.cargo`, means the packages in it.
    if PACKAGES.matches(&format!("{}/", folder.display())) {
        return false;
    }
    // The made-up root keeps a project's own `usr/include` from passing for the system's.
    path.strip_prefix(folder).is_ok_and(|rest| is_library(&Path::new("/folder").join(rest), &[]))
}

/// Whether a source file is in a package manager's cache. The user's own crate may be called `registry`, so Cargo's
/// cache is recognised by the hash in the name of the next folder.
fn is_cached(source: &str) -> bool {
    let has_hash = |rest: &str| {
        rest.split_once('/')
            .and_then(|(folder, _)| folder.rsplit_once('-'))
            .is_some_and(|(_, hash)| hash.len() == 16)
    };
    PACKAGES.matches(source)
        || CARGO_CACHES.iter().any(|cache| source.split_once(cache).is_some_and(|(_, rest)| has_hash(rest)))
}

/// Whether a source file is under a folder such as `vendor`. A folder that also holds the program, as in
/// `~/external/project/build/program`, does not count. Nor does a Rust module of that name, which differs from a
/// vendored crate in having no `src` below it.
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

/// Whether a Go source file belongs to the standard library or a dependency. `root` is what comes before `runtime/` in
/// the paths of Go's runtime. With `-trimpath` it is empty, and the path of a dependency holds `@v` and its version.
pub fn is_in_go_root(source: &Path, root: &str) -> bool {
    #[rustfmt::skip]
    const PACKAGES: [&str; 49] = [
        "archive", "bufio", "bytes", "cmp", "compress", "container", "context", "crypto", "database", "debug", "embed",
        "encoding", "errors", "expvar", "flag", "fmt", "go", "hash", "html", "image", "index", "internal", "io", "iter",
        "log", "maps", "math", "mime", "net", "os", "path", "plugin", "reflect", "regexp", "runtime", "slices", "sort",
        "strconv", "strings", "sync", "syscall", "testing", "text", "time", "unicode", "unique", "vendor", "weak",
        "<autogenerated>",
    ];
    let package = source.strip_prefix(root).ok().and_then(|rest| rest.iter().next());
    package.is_some_and(|package| PACKAGES.iter().any(|known| package == *known))
        || source.ends_with("<autogenerated>")
        || source.is_relative() && source.to_string_lossy().contains("@v")
}

/// Whether a package manager installed a binary. The source paths in its debug information are those of another machine.
pub fn is_installed(module: &str) -> bool {
    INSTALLED.matches(module) || is_system_library(module) || super::file_name(module) == HEAP_LIBRARY
}

/// The file name of the library that `record --heap` preloads.
pub const HEAP_LIBRARY: &str = "libcallsite_heap.so";

/// Whether a binary is part of the C or C++ runtime. Its name decides, because containers and toolchains keep these
/// libraries in many places.
pub fn is_system_library(module: &str) -> bool {
    #[rustfmt::skip]
    const STEMS: [&str; 12] = [
        "ld", "libc", "libm", "libmvec", "libpthread", "libdl", "librt", "libgcc_s", "libstdc++", "libc++",
        "libc++abi", "libgomp",
    ];
    let name = super::file_name(module);
    // A hyphen may be followed by a version, as in `libc-2.31.so`, or by the platform, as in `ld-linux-x86-64.so.2`.
    let has_stem = |stem: &&str| match name.strip_prefix(stem).map(str::as_bytes) {
        Some([b'.', ..] | [b'-', b'0'..=b'9', ..]) => true,
        Some(rest) => rest.starts_with(b"-linux") || rest.starts_with(b"-musl"),
        None => false,
    };
    name.contains(".so") && STEMS.iter().any(has_stem)
}

/// Whether a binary is in the folder of installed packages of Python or Node.js.
pub fn is_packaged_extension(module: &str) -> bool {
    module.split('/').any(|folder| ["site-packages", "dist-packages", "node_modules"].contains(&folder))
}

/// Whether a binary is an interpreter or a virtual machine, which loads the user's native code as an extension. The
/// modules of Python's standard library, which are in `lib-dynload`, are part of that interpreter.
pub fn is_language_runtime(module: &str) -> bool {
    const STEMS: [&str; 12] =
        ["python", "pypy", "node", "ruby", "perl", "php", "java", "jvm", "lua", "luajit", "julia", "R"];
    let name = super::file_name(module);
    let stem = name.strip_prefix("lib").unwrap_or(name).split(['.', '-']).next().unwrap_or_default();
    STEMS.contains(&stem.trim_end_matches(|character: char| character.is_ascii_digit()))
        || module.contains("/lib-dynload/")
}

#[test]
fn a_rust_module_is_not_vendored_by_its_name() {
    let is_library = |path| is_library(Path::new(path), &[]);
    assert!(!is_library("/app/src/external/client.rs") && !is_library("/app/src/net/deps/mod.rs"));
    assert!(is_library("/usr/src/app/vendor/serde/src/lib.rs") && is_library("/app/src/external/zlib.c"));
}

#[test]
fn a_system_library_is_known_by_its_whole_stem() {
    let known =
        ["/a/libc.so.6", "libc-2.31.so", "ld-linux-x86-64.so.2", "ld-musl-x86_64.so.1", "libc++.so.1"];
    assert_eq!(known.map(is_system_library), [true; 5]);
    assert_eq!(["libm-utils.so", "libcore.so", "ld-preload.so"].map(is_system_library), [false; 3]);
}

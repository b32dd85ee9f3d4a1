//! For each rule, code that breaks it and code that keeps it.

use std::path::Path;

use super::source::Source;
use super::{check_crate, layer};

const EP: (&str, &str) = ("ep.rs", "struct Ep; impl Ep { fn open() {} fn close(self) {} }");

/// Checks a crate of `(path, text)` files, which must yield exactly `expected`.
#[track_caller]
fn finds(files: &[(&str, &str)], expected: &[&str]) {
    let sources = files.iter().map(|(path, text)| Source::parse(Path::new(path), text).unwrap());
    let found: Vec<_> = (check_crate("efa-device", sources.collect()).iter())
        .map(|found| format!("{}:{} {}", found.path.display(), found.line, found.rule.name()))
        .collect();
    assert_eq!(found, expected, "in {files:?}");
}

/// Checks one line of `x.rs`, in a crate that also has `Ep`.
#[track_caller]
fn breaks(rule: &str, line: &str) {
    finds(&[EP, ("x.rs", line)], &[&format!("x.rs:1 {rule}")]);
}

#[track_caller]
fn passes(text: &str) {
    finds(&[EP, ("x.rs", text)], &[]);
}

#[test]
fn object_first() {
    breaks("object-first", "fn open_ep() {}");
    breaks("object-first", "fn new_ep() {}");
    breaks("object-first", "trait Device { fn create_qp(); }");
    breaks("object-first", "struct Y; impl Y { fn close_cq() {} }");
    passes("fn ep_open() {} fn free_slots() {} trait Device { fn qp_open(); }");
    passes("impl GlobalAlloc for Y { fn alloc_zeroed() {} }");
    passes("unsafe extern \"C\" { fn open_memstream(); }");
}

#[test]
fn export_name() {
    for name in ["ep_open", "efa_open", "efa_open_ep"] {
        breaks("export-name", &format!("#[unsafe(no_mangle)] fn {name}() {{}}"));
    }
    breaks("export-name", "#[unsafe(export_name = \"go\")] fn efa_ep_open() {}");
    for name in ["efa_ep_open", "fi_prov_ini", "ibv_create_qp", "_ibv_query_gid", "efadv_query"] {
        passes(&format!("#[unsafe(no_mangle)] fn {name}() {{}}"));
    }
}

#[test]
fn file_name() {
    breaks("file-name", "struct Cq; impl Drop for Cq { fn drop(&mut self) {} }");
    breaks("file-name", "struct Peer; impl Peer { fn construct() {} }");
    finds(&[("a.rs", "struct Txe;"), ("b.rs", "type T = Pool<Txe>;")], &["a.rs:1 file-name"]);
    passes("struct Header; impl Header { fn new() {} }");
    for (path, name) in [("shm/qp.rs", "Qp"), ("shm/qp/mod.rs", "ShmQp"), ("raw_ep.rs", "RawEp")] {
        finds(&[(path, &format!("struct {name}; impl {name} {{ fn construct() {{}} }}"))], &[]);
    }
}

#[test]
fn one_object() {
    let x = "struct X; impl X { fn construct() {} }";
    breaks("one-object", &format!("{x} struct Y; impl Y {{ fn construct() {{}} }}"));
    passes(&format!("{x} struct XAttr; impl XAttr {{ fn new() {{}} }}"));
}

#[test]
fn object_home() {
    breaks("object-home", "impl Ep { fn send() {} }");
    passes("impl Debug for Ep { fn fmt() {} }");
    passes("struct Ep; impl Ep { fn new() {} }");
    finds(&[EP, ("ep/send.rs", "impl Ep { fn send() {} }")], &[]);
}

#[test]
fn lifecycle_home() {
    for text in ["impl Ep { fn open_with() {} }", "impl Drop for Ep { fn drop(&mut self) {} }"] {
        finds(&[EP, ("ep/life.rs", text)], &["ep/life.rs:1 lifecycle-home"]);
        finds(&[("ep.rs", &format!("{} {text}", EP.1))], &[]);
    }
}

#[test]
fn half_pair() {
    for half in ["open", "close", "alloc", "release", "destruct", "initialize", "route_alloc"] {
        breaks("half-pair", &format!("struct X; impl X {{ fn {half}() {{}} }}"));
    }
    breaks("half-pair", "fn initialize() {}");
    breaks("half-pair", "fn list_initialize() {}");
    breaks("half-pair", "trait Qp { fn route_alloc(); }");
    passes("fn list_initialize() {} fn list_finalize() {}");
    passes("struct X; impl X { fn construct() {} fn alloc() {} fn release() {} }");
    passes("struct Y; impl Y { fn route_alloc() {} fn route_release() {} fn qp_open() {} }");
}

#[test]
fn crossed_pair() {
    breaks("crossed-pair", "struct X; impl X { fn open() {} fn release() {} }");
    breaks("crossed-pair", "struct X; impl X { fn construct() {} fn close() {} }");
    passes("struct X; impl X { fn open() {} fn close() {} fn alloc() {} fn release() {} }");
}

#[test]
fn forbidden_verb() {
    for verb in ["new", "create", "destroy", "free", "new_with"] {
        let method = format!("struct X; impl X {{ fn {verb}() {{}} }}");
        breaks("forbidden-verb", &format!("{method} type Xs = Pool<X>;"));
        passes(&method);
    }
    breaks("forbidden-verb", "fn ep_destroy() {}");
    breaks("forbidden-verb", "#[unsafe(no_mangle)] fn efa_ep_create() {}");
}

#[test]
fn static_name() {
    breaks("static-name", "static COUNT: u8 = 0;");
    breaks("static-name", "fn f() { static g_Count: u8 = 0; }");
    breaks("static-name", "thread_local! { static DEPTH: u8 = const { 0 }; }");
    passes("static g_count: u8 = 0; thread_local! { static g_name: &'static str = \"\"; }");
}

#[test]
fn const_name() {
    breaks("const-name", "const limit: u8 = 0;");
    breaks("const-name", "struct Y; impl Y { const Limit: u8 = 0; }");
    breaks("const-name", "bitflags! { struct Flags: u8 { const Send = 1; } }");
    passes("const LIMIT_2: u8 = 0; const _: () = (); m! { let p: *const u8 = q; }");
}

#[test]
fn tests_are_exempt_but_for_their_statics() {
    passes("#[test] fn open_ep() {} #[cfg(all(test, loom))] mod t { fn open_ep() {} }");
    breaks("object-first", "#[cfg(not(test))] fn open_ep() {}");
    breaks("static-name", "#[cfg(test)] mod t { static N: u8 = 0; }");
    let tests = ("x/tests.rs", "fn open_ep() {}\nstatic N: u8 = 0;");
    finds(&[("x.rs", "#[cfg(test)] mod tests;"), tests], &["x/tests.rs:2 static-name"]);
}

#[test]
fn exception() {
    passes("// lint-naming: allow(object-first) the C name\n/// Doc.\n#[cold]\nfn open_ep() {}");
    breaks("exception", "// lint-naming: allow(object-first)\nfn open_ep() {}");
    breaks("exception", "// lint-naming: allow(object-first) the C name\nfn ep_open() {}");
    breaks("exception", "// lint-naming: off\nfn ep_open() {}");
    let other_rule = "// lint-naming: allow(half-pair) the C name\nfn open_ep() {}";
    finds(&[("x.rs", other_rule)], &["x.rs:1 exception", "x.rs:2 object-first"]);
}

#[test]
fn os_home() {
    for line in [
        "use libc::c_int;",
        "use rustix as system;",
        "fn f() -> ::windows_sys::core::BOOL {}",
        "fn f() { debug!(\"{}\", nix::unistd::getpid()); }",
        "use std::os::fd::AsFd;",
        "use std::{io, os::unix::net};",
        "#[cfg(unix)] fn f() {}",
        "#![cfg(not(any(loom, target_os = \"macos\")))]",
        "struct Y { #[cfg_attr(windows, allow(unused))] y: u8 }",
        "const IS_GNU: bool = cfg!(target_env = \"gnu\");",
        "cfg_select! { unix => {} _ => {} }",
    ] {
        breaks("os-home", line);
        finds(&[("verbs/x.rs", line)], &[]);
        let source = || vec![Source::parse(Path::new("os.rs"), line).unwrap()];
        assert_eq!(check_crate("efa-core", source()).len(), 1);
        assert_eq!(check_crate("efa-ffi", source()), []);
        assert_eq!(check_crate("efa-os", source()), []);
    }
    passes("#[cfg(target_os = \"linux\")]\nmod verbs;");
    finds(&[("x.rs", "#[cfg(target_os = \"linux\")]\nmod shm;")], &["x.rs:1 os-home"]);
    passes("use crate::os; use std::io; #[cfg(target_arch = \"x86_64\")] fn f() { a.windows(2); }");
    passes("#[cfg(all(test, unix))]\nmod t {\nuse libc::fork;\n}");
    finds(&[("x.rs", "#[test] fn t() {}\nuse libc::fork;")], &["x.rs:2 os-home"]);
}

#[test]
fn layer() {
    let lines = |package, used: &str| -> Vec<usize> {
        let manifest = format!("[dependencies]\n{used}.workspace = true");
        layer::check(package, [used].into(), &manifest).iter().map(|found| found.line).collect()
    };
    for (lower, upper) in
        [("efa-device", "efa-emu"), ("efa-core", "efa-rdm"), ("efa-ext", "efa-ffi")]
    {
        assert_eq!(lines(lower, upper), [2]);
        assert!(lines(upper, lower).is_empty());
    }
    assert_eq!(lines("efa-emu", "efa-core"), [2]);
    assert!(lines("efa-fabtest", "efa-ffi").is_empty());
}

#[test]
fn module_cycle() {
    let count = |package, path, text| {
        let files = [("a.rs", "use crate::b::B;"), ("b.rs", "use crate::{c::C, d};"), (path, text)];
        let sources = files.map(|(path, text)| Source::parse(Path::new(path), text).unwrap());
        let findings = check_crate(package, sources.into());
        findings.iter().filter(|found| found.rule.name() == "module-cycle").count()
    };
    for (path, text) in [
        ("c.rs", "use crate::a::A;"),
        ("c.rs", "use super::a;"),
        ("d.rs", "use crate::{e::{b, c}, a};"),
        ("c/x.rs", "fn f() { super::super::a::g() }"),
        ("c/x.rs", "macro_rules! m { () => { $crate::a::g() } }"),
    ] {
        assert_eq!([count("efa-ffi", path, text), count("efa-core", path, text)], [3, 0], "{text}");
    }
    for (path, text) in [
        ("c.rs", "use crate::{c::x, d::a}; pub(crate) fn a() {}"),
        ("c/x.rs", "use super::a;"),
        ("c.rs", "/// See [`crate::a`].\nfn f() {}\n#[test] fn t() { crate::a::g() }"),
    ] {
        assert_eq!(count("efa-ffi", path, text), 0, "{text}");
    }
}

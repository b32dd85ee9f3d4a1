//! `cargo xtask sanitize`: the Rust suites and the C programs, under each sanitizer.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::data_path::DataPath;
use crate::fabtest::emulated::emu;
use crate::process::{MINUTE, build_once, capture};
use crate::runner::Case;
use crate::test::run_tests;
use crate::workspace::Workspace;
use crate::{cc, fabtest, install};

/// The name of a sanitizer, and that of its runtime library.
pub type Sanitizer = (&'static str, &'static str);
pub const ADDRESS: Sanitizer = ("address", "asan");
pub const THREAD: Sanitizer = ("thread", "tsan");
const CRATES: &str =
    "-p efa-os -p efa-device -p efa-core -p efa-rdm -p efa-ext -p efa-ffi -p efa-fabtest";

/// A build with unstable flags, in a target directory of its own.
pub struct Sanitized<'a> {
    workspace: &'a Workspace,
    directory: PathBuf,
    flags: String,
    host: String,
    /// The standard library's source, if that is to be built with the flags too.
    library: Option<PathBuf>,
}

impl<'a> Sanitized<'a> {
    pub fn new(workspace: &'a Workspace, name: &str, flags: &str) -> Result<Self> {
        install::sanitizers()?;
        let (directory, host) = (workspace.scratch(name)?, rustc("--print=host-tuple")?);
        Ok(Self { workspace, directory, flags: flags.into(), host, library: None })
    }

    /// Naming the target keeps the flags from build scripts and macros.
    pub fn cargo(&self, arguments: &str) -> Command {
        let mut cargo = self.workspace.cargo(&format!("{arguments} --target {}", self.host));
        cargo.env("RUSTC_BOOTSTRAP", "1").env("RUSTFLAGS", &self.flags);
        if let Some(library) = &self.library {
            cargo.arg("-Zbuild-std").env("__CARGO_TESTS_ONLY_SRC_ROOT", library);
        }
        cargo.env("CARGO_TARGET_DIR", &self.directory).envs(OPTIONS);
        cargo
    }

    pub fn artifact(&self, name: &str) -> PathBuf {
        self.directory.join(&self.host).join("debug").join(name)
    }
}

/// Some tests ask for more memory than there is, and some start threads in a forked child.
const OPTIONS: [(&str, &str); 2] = [
    ("ASAN_OPTIONS", "allocator_may_return_null=1"),
    ("TSAN_OPTIONS", "allocator_may_return_null=1 die_after_fork=0 halt_on_error=1"),
];

pub fn cases(workspace: &'static Workspace, sanitizer @ (name, _): Sanitizer) -> Result<Vec<Case>> {
    let build = move || build(workspace, sanitizer);
    let mut cases = vec![Case::new(format!("{name} tests"), move || tests(&build()?, sanitizer))];
    // ThreadSanitizer would see races in the emulator, which is not instrumented.
    if sanitizer == ADDRESS {
        cases.push(Case::new("address adapter", move || adapter(&build()?)));
    }
    for (program, source) in cc::programs(&workspace.root().join("crates/efa-ffi/tests/c"))? {
        let run = move || c_program(&build()?, sanitizer, &source);
        cases.push(Case::new(format!("{name} c {program}"), run));
    }
    for job in fabtest::rust::list(workspace)?.into_iter().filter(|it| !it.starts_with("verbs ")) {
        cases.push(Case::new(format!("{name} jobs {job}"), move || {
            check(Command::new(build()?.artifact("efa-fabtest")).arg("run").args(job.split(' ')))
        }));
    }
    Ok(cases)
}

fn build(workspace: &Workspace, sanitizer @ (name, _): Sanitizer) -> Result<Sanitized<'_>> {
    let mut build = Sanitized::new(workspace, name, &format!("-Zsanitizer={name}"))?;
    // ThreadSanitizer must see the standard library's own synchronisation.
    build.library = (sanitizer == THREAD).then(|| install::rust_source(workspace)).transpose()?;
    build_once(&mut build.cargo(&format!("build {CRATES} --lib --bins --tests")))?;
    Ok(build)
}

fn tests(build: &Sanitized, sanitizer: Sanitizer) -> Result<()> {
    // With doctests, whose error codes rustdoc checks only in such a build.
    let mut test = build.cargo(&format!("test {CRATES} --no-fail-fast"));
    test.env("RUSTDOCFLAGS", &build.flags);
    // These tests tune glibc's allocator, which a sanitizer replaces.
    test.args(["--", "--skip", "threads_that_allocate_send_and_free_all_finish"]);
    test.args(["--skip", "trimming_the_heap", "--skip", "panic"]);
    // A sanitizer's own mappings may take the hole into which this one grows.
    test.args(["--skip", "mremap_that_shrinks_and_grows"]);
    if sanitizer == THREAD {
        // These tests read a `Window` while a peer writes it, which ThreadSanitizer takes for a race.
        test.args(["--skip", "a_loop_that_polls_a_window_ends", "--skip", "a_word_is_never_torn"]);
    }
    run_tests(&mut test)?;
    // After a panic, a buffer that may be in use is leaked on purpose.
    let mut panics = build.cargo(&format!("test {CRATES} --tests panic"));
    run_tests(panics.env("LSAN_OPTIONS", "detect_leaks=0")).map(drop)
}

/// The hardware backend's tests, on the emulator.
fn adapter(build: &Sanitized) -> Result<()> {
    let tool = build.workspace.dist()?.tool();
    let runner = emu(Command::new(&tool), "--profile write --adapters 3 --reorder 3 --");
    // Only the tests get conda's libraries, which Cargo must not load.
    let mut libraries = OsString::from("LD_LIBRARY_PATH=");
    libraries.push(install::PEERS.prefix(build.workspace)?.join("lib"));
    let words =
        ["env".as_ref(), &*libraries, tool.as_os_str()].into_iter().chain(runner.get_args());
    let words = serde_json::to_string(&Vec::from_iter(words.map(|it| it.to_string_lossy())))?;
    let mut test = build.cargo("test -p efa-device --test adapter");
    test.arg("--config").arg(format!("target.{}.runner={words}", build.host));
    DataPath::Rings.expect_in(&mut test, "");
    run_tests(test.env_remove("EFA_TEST_DEVICE").env("FI_EFA_BACKEND", "verbs")).map(drop)
}

/// The program is instrumented too, and carries Rust's runtime for the provider that it loads.
fn c_program(build: &Sanitized, (name, runtime): Sanitizer, source: &Path) -> Result<()> {
    install::debian()?;
    let directory = tempfile::tempdir_in(&build.directory)?;
    let [object, program, provider] =
        ["test.o", "test", "libefa-fi.so"].map(|name| directory.path().join(name));
    fs::hard_link(build.artifact("libefa_fi.so"), provider)?;
    let mut compile = cc::compile_alone(source, &object);
    compile.args(["-c", &format!("-fsanitize={name}"), "-I"]);
    check(compile.arg(build.workspace.root().join("crates/efa-ffi/include")))?;
    let mut link = cc::compile(&object, &program);
    link.args(["-rdynamic", "-Wl,--whole-archive"]).arg(find_runtime(runtime)?);
    check(link.args(["-Wl,--no-whole-archive", "-lm", "-lstdc++"]))?;
    check(Command::new(program).env("FI_PROVIDER_PATH", format!("@{}", directory.path().display())))
}

/// Runs `command`. A sanitizer's report fails it, even from a child whose exit status is ignored.
fn check(command: &mut Command) -> Result<()> {
    let logs = tempfile::tempdir()?;
    let log_path = logs.path().join("report");
    command.envs(
        OPTIONS.map(|(name, options)| (name, format!("{options} log_path={}", log_path.display()))),
    );
    let result = capture(command, 5 * MINUTE);
    let reports = fs::read_dir(&logs)?.map(|log| fs::read_to_string(log?.path()));
    let reports = reports.collect::<Result<String, _>>()?;
    anyhow::ensure!(!reports.contains("SUMMARY: "), "{reports}");
    result.map(drop)
}

fn find_runtime(name: &str) -> Result<PathBuf> {
    let files =
        fs::read_dir(Path::new(&rustc("--print=target-libdir")?))?.flatten().map(|it| it.path());
    let mut runtimes =
        files.filter(|file| file.to_string_lossy().ends_with(&format!("_rt.{name}.a")));
    runtimes.next().with_context(|| format!("this Rust toolchain has no {name} runtime"))
}

fn rustc(question: &str) -> Result<String> {
    Ok(build_once(Command::new("rustc").arg(question))?.trim().into())
}

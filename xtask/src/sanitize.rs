//! `cargo xtask sanitize`: the Rust suites and the C programs, under each sanitizer.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::fabtest::emulated::emu;
use crate::filter::Filter;
use crate::process::{self, BUILD, MINUTE, capture};
use crate::report::Report;
use crate::workspace::Workspace;
use crate::{cc, dist, packages};

pub const ADDRESS: &str = "-Zsanitizer=address";
/// Each sanitizer, and its runtime library.
const SANITIZERS: [(&str, &str); 2] = [("address", "asan"), ("thread", "tsan")];
const CRATES: &str =
    "-p efa-os -p efa-device -p efa-core -p efa-rdm -p efa-ext -p efa-ffi -p efa-fabtest";

type Suite = fn(&Sanitized, (&str, &str), &mut Report) -> Result<()>;
const SUITES: [(&str, Suite); 4] =
    [("tests", tests), ("jobs", jobs), ("c", c_programs), ("adapter", adapter)];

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
        packages::sanitizers()?;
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

pub fn run(workspace: &Workspace, filter: &Filter) -> Result<()> {
    let all = SANITIZERS.iter().flat_map(|&sanitizer| SUITES.map(|suite| (sanitizer, suite)));
    let mut report = Report::default();
    for (sanitizer @ (name, _), (_, suite)) in
        filter.select(all.collect(), |((name, _), (suite, _))| format!("{name} {suite}"))?
    {
        let mut build = Sanitized::new(workspace, name, &format!("-Zsanitizer={name}"))?;
        // ThreadSanitizer must see the standard library's own synchronisation.
        build.library = (name == "thread").then(|| packages::rust_source(workspace)).transpose()?;
        process::run(&mut build.cargo(&format!("build {CRATES} --lib --bins --tests")), 2 * BUILD)?;
        suite(&build, sanitizer, &mut report)?;
    }
    report.print_causes();
    println!("\n{}", report.totals());
    report.verdict(true)
}

fn tests(build: &Sanitized, (name, _): (&str, &str), report: &mut Report) -> Result<()> {
    // With doctests, whose error codes rustdoc checks only in such a build.
    let mut test = build.cargo(&format!("test {CRATES} --no-fail-fast"));
    test.env("RUSTDOCFLAGS", &build.flags);
    // They tune glibc's allocator, which a sanitizer replaces.
    test.args(["--", "--skip", "threads_that_allocate_send_and_free_all_finish"]);
    test.args(["--skip", "trimming_the_heap", "--skip", "panic"]);
    if name == "thread" {
        // It copies while a peer does, which ThreadSanitizer takes for a race between two `memcpy`s.
        test.args(["--skip", "a_loop_that_polls_a_window_ends"]);
    }
    println!("{}", report.record(&format!("{name} tests"), || process::run(&mut test, BUILD)));
    // After a panic, a buffer that may be in use is leaked on purpose.
    let mut panics = build.cargo(&format!("test {CRATES} --tests panic"));
    panics.env("LSAN_OPTIONS", "detect_leaks=0");
    println!("{}", report.record(&format!("{name} panics"), || process::run(&mut panics, BUILD)));
    Ok(())
}

/// The hardware backend's tests, on an emulator that is not instrumented. ThreadSanitizer would
/// take its hand-overs for races.
fn adapter(build: &Sanitized, (name, _): (&str, &str), report: &mut Report) -> Result<()> {
    if name == "address" {
        let tool = dist::build(build.workspace)?.tool();
        let machine = "--profile write --adapters 3 --reorder 3 --";
        let runner = emu(Command::new(&tool), machine);
        let words = [tool.as_os_str()].into_iter().chain(runner.get_args());
        let words = serde_json::to_string(&Vec::from_iter(words.map(|it| it.to_string_lossy())))?;
        let mut test = build.cargo("test -p efa-device --features verbs --test adapter");
        test.arg("--config").arg(format!("target.{}.runner={words}", build.host));
        test.env_remove("EFA_TEST_DEVICE").env("FI_EFA_BACKEND", "verbs");
        println!("{}", report.record("address adapter", || process::run(&mut test, BUILD)));
    }
    Ok(())
}

fn jobs(build: &Sanitized, (name, _): (&str, &str), report: &mut Report) -> Result<()> {
    let fabtest = || Command::new(build.artifact("efa-fabtest"));
    for case in capture(fabtest().arg("list"), MINUTE)?.lines() {
        let run = || check(fabtest().arg("run").args(case.split(' ')));
        println!("{}", report.record(&format!("{name} jobs {case}"), run));
    }
    Ok(())
}

/// The programs are instrumented too, and carry Rust's runtime for the provider that they load.
fn c_programs(build: &Sanitized, (name, runtime): (&str, &str), report: &mut Report) -> Result<()> {
    packages::debian()?;
    let (ffi, runtime) = (build.workspace.root().join("crates/efa-ffi"), find_runtime(runtime)?);
    let directory = build.workspace.scratch(&format!("{name}/c"))?;
    fs::copy(build.artifact("libefa_fi.so"), directory.join("libefa-fi.so"))?;
    let (object, program) = (directory.join("test.o"), directory.join("test"));
    let mut sources: Vec<_> =
        fs::read_dir(ffi.join("tests/c"))?.flatten().map(|it| it.path()).collect();
    sources.sort();
    for source in sources.iter().filter(|it| it.extension().is_some_and(|it| it == "c")) {
        let run = || {
            let mut compile = cc::compile_alone(source, &object);
            check(
                compile.args(["-c", &format!("-fsanitize={name}"), "-I"]).arg(ffi.join("include")),
            )?;
            let mut link = cc::compile(&object, &program);
            link.args(["-rdynamic", "-Wl,--whole-archive"]).arg(&runtime);
            check(link.args(["-Wl,--no-whole-archive", "-lm", "-lstdc++"]))?;
            check(
                Command::new(&program).env("FI_PROVIDER_PATH", format!("@{}", directory.display())),
            )
        };
        let stem = source.file_stem().unwrap_or_default().display();
        println!("{}", report.record(&format!("{name} c {stem}"), run));
    }
    Ok(())
}

/// A report from a child whose end nobody judges counts too.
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
    Ok(capture(Command::new("rustc").arg(question), MINUTE)?.trim().into())
}

//! `rdma/fi_efa.h` as other projects meet it: from C and C++, and through pkg-config and autoconf.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use super::{Case, Fixture};
use crate::dist::PKG_CONFIG;
use crate::install;
use crate::process::{self, CASE};

/// The oldest that the header is for.
const LANGUAGES: [(&str, &str, &str); 2] = [("cc", "c", "-std=c99"), ("c++", "c++", "-std=c++11")];

/// Builds efa-ffi's example in `$3`, against a copy of `$1` that has been moved there.
const BUILD_EXAMPLE: &str = r#"set -e
rm -rf "$3"; cp -R "$2" "$3"; cd "$3"
mkdir -p moved/lib; cp -R "$1/include" moved; cp -R "$1/$4" moved/lib
autoconf
PKG_CONFIG_PATH=$PWD/moved/$4 ./configure CFLAGS='-Wall -Wextra -Werror'
grep -q "^CPPFLAGS.*/moved/" Makefile
make; mv peers with
PKG_CONFIG=false ./configure CFLAGS='-Wall -Wextra -Werror'
make; mv peers without"#;

pub fn cases(fixture: &'static Fixture) -> Result<Vec<Case>> {
    let Fixture { workspace, dist, libfabrics: [system, _], .. } = fixture;
    let includes = LANGUAGES.map(|language| {
        Case::new(format!("header {}", language.1), move || {
            install::debian().and(install::autoconf())?;
            let ours = dist.include().join("rdma/fi_efa.h");
            let theirs = fixture.c_tests("c/upstream.h");
            process::test(&mut include(language, [&ours, &theirs]))?;
            process::test(&mut include(language, [&theirs, &ours]))
        })
    });
    let autoconf = Case::new("header autoconf", || {
        install::debian().and(install::autoconf())?;
        let directory = workspace.scratch("header")?.join("example");
        let mut build = Command::new("sh");
        build.args(["-c", BUILD_EXAMPLE, "sh"]).arg(dist.root());
        build.arg(workspace.root().join("crates/efa-ffi/examples"));
        process::test(build.arg(&directory).arg(PKG_CONFIG))?;
        let mut run = system.command("sh")?;
        run.args(["-c", "./with efa && ./with shm && ./without efa"]).current_dir(&directory);
        process::test_with(run.envs([dist.provider_path()]), CASE, takes_each_branch)
    });
    Ok(includes.into_iter().chain([autoconf]).collect())
}

fn include((compiler, language, standard): (&str, &str, &str), headers: [&Path; 2]) -> Command {
    let mut cc = Command::new(compiler);
    cc.args([standard, "-D_DEFAULT_SOURCE", "-pedantic", "-Wall", "-Wextra", "-Werror"]);
    for header in headers {
        cc.arg("-include").arg(header);
    }
    cc.args(["-fsyntax-only", "-x", language, "/dev/null"]);
    cc
}

fn takes_each_branch(output: &str) -> Result<()> {
    let expected = ["the peer is ready", "has no extensions", "built without the extensions"];
    let lines: Vec<_> = output.lines().collect();
    let agree = lines.len() == 3 && lines.iter().zip(expected).all(|(line, it)| line.contains(it));
    ensure!(agree, "its lines should say {expected:?}");
    Ok(())
}

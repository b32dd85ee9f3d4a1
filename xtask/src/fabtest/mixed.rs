//! peerbench on the emulated adapter, with a provider chosen for each side.

use anyhow::Result;

use super::emulated::Provider::{self, Ours, Stock};
use super::emulated::emu_on;
use super::{Case, Setting, peerbench};
use crate::cc;
use crate::process::MINUTE;

const ARGUMENTS: &str = "-p efa -f efa -t lat,bw -v -T 20 -s 8,64k,1m -w 4 \
                         -a EFA_EMU_HOST=1 -b EFA_EMU_HOST=2 -e FI_EFA_ENABLE_SHM_TRANSFER=0";

pub fn cases(
    Setting { workspace, dist, libfabrics: [_, libfabric], .. }: &Setting,
) -> Result<Vec<Case>> {
    let program = workspace.scratch("fabtest")?.join("peerbench");
    let case = |pair @ [a, b]: [Provider; 2]| {
        let commands = emu_on(libfabric, dist, "").map(|mut run| {
            run.arg("--").arg(&program).args(ARGUMENTS.split(' '));
            run.arg("-a").arg(a.assignment(dist)).arg("-b").arg(b.assignment(dist));
            vec![cc::compile_benchmark(workspace, &program), run]
        });
        let name =
            format!("interop {} {} peerbench", libfabric.name, pair.map(Provider::name).join("-"));
        Case { limit: 10 * MINUTE, ..Case::new(name, commands) }.checked(peerbench::check)
    };
    Ok([[Ours, Stock], [Stock, Ours], [Ours, Ours]].map(case).into())
}

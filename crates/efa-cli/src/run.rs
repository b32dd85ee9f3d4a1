//! `efa run`: runs a libfabric or MPI program on efa-rs.

use std::env;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use crate::launch::{Launch, Variables};
use crate::{output, provider};

const EXAMPLES: &str = "\
A variable that is set already keeps its value, and FI_PROVIDER_PATH its directories.

Examples:
  efa run -- fi_info -p efa
  efa run -- mpiexec -n 4 ./program   Open MPI or MPICH
  efa run -- efa doctor               Check what such a program gets
  eval \"$(efa run --print)\"           For the rest of this shell";

/// The variables that are set unless the user has set them. `docs/reference/cli.md` says why.
const DEFAULTS: [(&str, &str); 7] = [
    ("FI_PROVIDER", "efa"),
    ("OMPI_MCA_pml", "cm"),
    ("OMPI_MCA_mtl", "ofi"),
    ("OMPI_MCA_btl", "self,ofi"),
    ("OMPI_MCA_osc", "^ucx"),
    ("PMIX_MCA_pmdl_ompi_include_envars", "OMPI_*,OPAL_*,FI_*"),
    ("MPIR_CVAR_CH4_NETMOD", "ofi"),
];

/// Run a libfabric or MPI program on efa-rs
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Where the provider is [default: ../lib/libfabric from this program]
    #[arg(long, value_name = "DIR")]
    lib: Option<PathBuf>,
    #[command(flatten)]
    launch: Launch,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let found = provider::LIB_DIR.find(args.lib.as_deref())?;
    let directory = provider::LIB_DIR.path_or_link(&found)?;
    if directory != found {
        output::stderr(format_args!(
            "warning: libfabric cannot search {}, which has a colon. It gets the link {}, which \
             other hosts lack",
            found.display(),
            directory.display()
        ));
    }
    if let Some(filter) = provider::hiding_filter() {
        output::stderr(format_args!("warning: FI_PROVIDER={filter} is kept, and hides efa-rs"));
    }
    let mut variables = Variables::from(DEFAULTS.map(|(name, default)| {
        let given = env::var_os(name).filter(|value| !value.is_empty());
        (name.to_owned(), given.unwrap_or(default.into()))
    }));
    variables.insert("FI_PROVIDER_PATH".into(), provider::search_path_from(&directory)?);
    args.launch.start(&variables)
}

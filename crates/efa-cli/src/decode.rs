//! `efa decode`: a capture file as an exchange of protocol packets.

mod event;
mod legend;
mod packet;

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use efa_emu::capture::Reader;

use self::event::Event;
use self::legend::Legend;

const EXAMPLES: &str = "\
Examples:
  efa emu --capture run.cap -- ./program   Make a capture
  efa decode run.cap                       Read it
  efa decode run.cap | grep FAILED         Only what did not arrive";

/// Print a capture of `efa emu` as an exchange of protocol packets
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The capture
    file: PathBuf,
    /// Print one JSON object for each request
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    // Flush even after an error: the records before a damaged one are still useful.
    let outcome = print(args, &mut out);
    out.flush()?;
    outcome
}

fn print(args: &Args, out: &mut impl Write) -> Result<()> {
    let unreadable = || format!("cannot read {}", args.file.display());
    let (mut legend, mut start) = (Legend::default(), None);
    for record in Reader::open(&args.file).with_context(unreadable)? {
        let record = record.with_context(unreadable)?;
        for addr in [record.from, record.to] {
            if let Some(name) = legend.insert(addr).filter(|_| !args.json) {
                writeln!(out, "{name} is {addr}")?;
            }
        }
        let event = Event::new(&record, *start.get_or_insert(record.time), &legend);
        match args.json {
            true => writeln!(out, "{}", serde_json::to_string(&event)?)?,
            false => writeln!(out, "{event}")?,
        }
    }
    if start.is_none() && !args.json {
        writeln!(out, "The capture is empty: no request reached an emulated adapter.")?;
    }
    Ok(())
}

//! The `collect` command: many runs, ours and other tools', into one table.

use std::path::PathBuf;

use anyhow::anyhow;
use runner::saved::{self, Collection};
use store::collect;
use store::table::{Format, Table};

use crate::exit::{Exit, OrExit, Result};
use crate::output;

/// Gather many runs, ours and other tools', into one Parquet or CSV table
#[derive(clap::Args)]
#[command(after_help = "\
Reads Tokometer's runs and the results of inference-benchmarker, vllm bench serve, AIPerf and GuideLLM.

Examples:
  tokometer collect runs --out all.parquet
  tokometer collect results s3://bench/nightly --device H100 --out all.csv
  tokometer collect results --columns inference-benchmarker --out results.parquet")]
pub struct Args {
    /// Folders to walk, result files, or earlier tables; local or s3://
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// The table to write, with a name that ends in .parquet or .csv; local or s3://
    #[arg(long, short, value_name = "FILE", help_heading = "Output")]
    out: PathBuf,

    /// Whose columns to write
    #[arg(long, value_enum, default_value_t, help_heading = "Output")]
    columns: Columns,

    /// The device of every run that has no `device` tag
    #[arg(long, value_name = "NAME", help_heading = "Input")]
    device: Option<String>,

    /// Stop at a damaged file, and write nothing
    #[arg(long, help_heading = "Input")]
    strict: bool,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Columns {
    #[default]
    Tokometer,
    InferenceBenchmarker,
}

pub fn run(args: Args) -> Result {
    let out = args.out.display();
    let format =
        Format::of(&args.out).ok_or_else(|| anyhow!("--out {out}: the name must end in .parquet or .csv"))?;
    collect::check_not_raw_records(&args.out).or_exit(Exit::BadInput)?;
    let for_benchmarker = matches!(args.columns, Columns::InferenceBenchmarker);
    let Collection { mut runs, unreadable } =
        saved::collect(&args.paths, for_benchmarker, args.strict, |notice| output::note(notice))?;
    if runs.is_empty() {
        return Err(anyhow!("no results were found, so {out} is not written").into());
    }
    if let Some(device) = &args.device {
        runs.iter_mut().for_each(|run| run.fill_device(device));
    }
    let table = match args.columns {
        Columns::Tokometer => Table::of(&runs),
        Columns::InferenceBenchmarker => Table::benchmarker(&runs),
    };
    table.write(&args.out, format).or_exit(Exit::Failed)?;
    let count = |count: usize, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let left_out = if unreadable > 0 {
        format!("; {} left out", count(unreadable, "unreadable result"))
    } else {
        String::new()
    };
    output::note(format_args!(
        "Wrote {} of {} to {out}{left_out}",
        count(table.rows(), "row"),
        count(runs.len(), "run")
    ));
    Ok(Exit::Success)
}

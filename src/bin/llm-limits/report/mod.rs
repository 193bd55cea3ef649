//! Compares the models, routes or tenants in a ledger.

mod json;
mod observed;
mod text;

use std::fs::File;
use std::io::{self, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use tower_llm_limits::report::{GroupBy, Reader, Summary};

const MAX_LINES_NAMED: u64 = 20;

/// Compares the models, routes or tenants in a ledger, and says what enforcing would have done to observed calls
#[derive(Parser)]
#[command(after_help = "Example:
  llm-limits report ledger.jsonl --by model,route")]
pub(crate) struct ReportArgs {
    /// Ledger files, read as one
    #[arg(required = true)]
    ledgers: Vec<PathBuf>,
    /// Any of model, route, route_requested, provider, tenant, workload, environment and label:KEY
    #[arg(long, default_value = "model", value_delimiter = ',')]
    by: Vec<GroupBy>,
    /// Print JSON in place of tables
    #[arg(long)]
    json: bool,
}

pub(crate) fn start(args: ReportArgs) -> ExitCode {
    match run(&args, &mut io::stdout().lock(), &mut io::stderr()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

fn run(args: &ReportArgs, out: &mut impl Write, warnings: &mut impl Write) -> io::Result<()> {
    let mut summary = Summary::new(args.by.clone());
    let mut skipped = 0;
    for path in &args.ledgers {
        let named = |error| io::Error::other(format!("{}: {error}", path.display()));
        skipped += read(path, &mut summary, warnings).map_err(named)?;
    }
    if summary.total().calls() == 0 {
        return Err(io::Error::other("the ledger holds no calls"));
    }
    if args.json {
        writeln!(out, "{:#}", json::report(&summary, &args.by, skipped))
    } else {
        text::write(out, &summary, &args.by, skipped)
    }
}

/// Returns how many lines it had to skip.
fn read(path: &Path, summary: &mut Summary, warnings: &mut impl Write) -> io::Result<u64> {
    let mut skipped = 0;
    for entry in Reader::new(BufReader::new(File::open(path)?)) {
        match entry {
            Ok(entry) => summary.add(&entry),
            Err(error) if error.is_io() => return Err(io::Error::other(error)),
            Err(error) => {
                skipped += 1;
                if skipped <= MAX_LINES_NAMED {
                    writeln!(warnings, "{}: skipped {error}", path.display())?;
                }
            }
        }
    }
    Ok(skipped)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEDGER: &str = r#"{"version":1,"kind":"call","model":"a","final_status":"success","attempt_count":2,"cost":0.5,"bound":"requests"}
{"version":1,"kind":"call","model":"b\n\u001b","final_status":"failed","attempt_count":1}
{"version":1,"kind":"ca
{"version":1,"kind":"mark","model":"a","request_id":"1","accepted":true}"#;

    fn report(ledger: &str, flags: &[&str]) -> io::Result<(String, String)> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, ledger)?;
        let args = ReportArgs::parse_from(["report", file.path().to_str().unwrap()].iter().chain(flags));
        let (mut out, mut warnings) = (Vec::new(), Vec::new());
        run(&args, &mut out, &mut warnings)?;
        Ok((String::from_utf8(out).unwrap(), String::from_utf8(warnings).unwrap()))
    }

    #[test]
    fn the_tables_compare_groups_advise_and_keep_names_as_text() {
        let (out, warnings) = report(LEDGER, &[]).unwrap();
        let rows: Vec<_> = out.lines().map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
        for row in ["a 1 0.0% 100.0% 0 0 0 0", r"b\n\u{1b} 1 0.0% 0.0% 1 0 0 0", "(all) 1 0 - 3.00 0.500000"] {
            assert!(rows.contains(&row.to_owned()), "no {row:?} in\n{out}");
        }
        assert!(out.contains("limit requests, 1 of 1 calls. Put several items"), "{out}");
        assert!(warnings.ends_with("skipped line 3: it is cut short\n"), "{warnings}");
    }

    #[test]
    fn what_flex_and_batches_saved_is_shown_only_if_they_served_a_call() {
        let cheap = r#"{"version":1,"kind":"call","model":"a","final_status":"success","cost":0.25,"saved":0.25}"#;
        let (out, _) = report(&format!("{LEDGER}\n{cheap}"), &[]).unwrap();
        assert!(out.lines().any(|row| row.split_whitespace().eq(["a", "1", "0.2500", "25.0%"])), "{out}");
        assert!(!report(LEDGER, &[]).unwrap().0.contains("saved"));
    }

    #[test]
    fn json_has_the_same_figures() {
        let report: serde_json::Value = serde_json::from_str(&report(LEDGER, &["--json"]).unwrap().0).unwrap();
        assert_eq!(report["groups"][0]["key"]["model"], "a");
        assert_eq!(report["total"]["per_accepted"]["attempts"], 3.0);
        assert_eq!(report["skipped_lines"], 1);
    }

    #[test]
    fn observed_calls_get_a_plain_answer() {
        let line = |fields: &str| format!(r#"{{"version":1,"kind":"call","route_final":"a","model":"m",{fields}}}"#);
        let found = |limit| format!(r#""limits_found":[{{"bound":"tokens","limit":{limit},"source":"headers"}}]"#);
        let lines = [
            line(&format!(r#""would_wait_ms":0,"started_at_ms":2,{}"#, found(30_000))),
            line(&format!(r#""would_wait_ms":2000,"bound":"tokens","attempts":[{{"status":429}}],{}"#, found(9))),
            line(r#""would_wait_ms":0,"attempts":[{"status":429}]"#),
            line(r#""would_refuse":"wait_too_long","bound":"spend","bound_scope":"tenant""#),
            line(r#""queue_delay_ms":5"#),
        ];
        let (out, _) = report(&lines.join("\n"), &[]).unwrap();
        for expected in [
            "Observed: 4 calls",
            "Throttled by the provider: 2 (50.0%). Enforcing would have held back 1 of them",
            "Would have waited: 1 (25.0%), half of them up to 2.0 s",
            "another route: 1 (25.0%)\n  1 for tenant limit spend.",
            "a / m: 30000 tokens a minute, read from headers",
            "What held calls back\nm: nothing",
        ] {
            assert!(out.contains(expected), "no {expected:?} in\n{out}");
        }
        let json: serde_json::Value = serde_json::from_str(&report(&lines.join("\n"), &["--json"]).unwrap().0).unwrap();
        assert_eq!(json["observed"]["would_refuse"][0]["calls"], 1);
        assert!(!report(LEDGER, &[]).unwrap().0.contains("Observed"));
    }

    #[test]
    fn a_file_with_no_calls_is_an_error() {
        assert!(report("model,cost\n", &[]).unwrap_err().to_string().contains("no calls"));
    }
}

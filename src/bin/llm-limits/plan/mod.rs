//! Says what a quota allows, and what would raise it.

mod text;

use std::error::Error;
use std::fs::File;
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use jiff::SignedDuration;
use tower_llm_limits::plan::Planner;
use tower_llm_limits::report::Reader;
use tower_llm_limits::{Entry, Provider};

/// Says what a quota allows, and what would raise it
#[derive(Parser)]
#[command(allow_negative_numbers = true)]
#[command(after_help = "Examples:
  llm-limits plan --rpm 1000 --tpm 2000000 --tokens 4000 --latency 3s
  llm-limits plan --tpm 2000000 --ledger ledger.jsonl --model gpt-4.1")]
pub(crate) struct PlanArgs {
    /// Limit on requests a minute
    #[arg(long)]
    rpm: Option<f64>,
    /// Limit on tokens a minute
    #[arg(long)]
    tpm: Option<f64>,
    /// Limit on input tokens a minute
    #[arg(long)]
    itpm: Option<f64>,
    /// Limit on output tokens a minute
    #[arg(long)]
    otpm: Option<f64>,
    /// Limit on requests a day
    #[arg(long)]
    rpd: Option<f64>,
    /// Limit on tokens a day
    #[arg(long)]
    tpd: Option<f64>,
    /// Share of each per-minute limit to use [default: 0.9]
    #[arg(long)]
    safety: Option<f64>,
    /// Tokens charged for a request, in place of --input and --output
    #[arg(long)]
    tokens: Option<f64>,
    /// Input tokens of a request, cached ones included
    #[arg(long)]
    input: Option<f64>,
    /// Input tokens read from the cache
    #[arg(long)]
    cached: Option<f64>,
    /// Output tokens of a request
    #[arg(long)]
    output: Option<f64>,
    /// A request's output cap
    #[arg(long)]
    max_tokens: Option<f64>,
    /// Mean duration of a call, such as 3s or 800ms
    #[arg(long, allow_hyphen_values = true, value_parser = duration)]
    latency: Option<Duration>,
    /// How many calls to time
    #[arg(long)]
    calls: Option<u64>,
    /// Whose counting applies, such as openai, azure, anthropic, gemini or bedrock
    #[arg(long)]
    provider: Option<Provider>,
    /// The model. With --ledger, only its calls are read
    #[arg(long)]
    model: Option<String>,
    /// Take sizes, latency and provider from this ledger
    #[arg(long)]
    ledger: Option<PathBuf>,
    /// Read only this route's calls from the ledger
    #[arg(long, requires = "ledger")]
    route: Option<String>,
    /// Read only this workload's calls from the ledger
    #[arg(long, requires = "ledger")]
    workload: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let signed: SignedDuration =
        text.trim().to_lowercase().parse().or(Err("write it with a unit, as in 3s or 800ms"))?;
    signed.try_into().or(Err("it must be above zero"))
}

pub(crate) fn start(args: PlanArgs) -> ExitCode {
    match run(&args) {
        Ok(answer) => {
            println!("{answer}");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::from(2)
        }
    }
}

fn run(args: &PlanArgs) -> Result<String, Box<dyn Error>> {
    let mut planner = Planner::new();
    macro_rules! pass_on {
        ($($flag:ident)*) => {$(
            if let Some(value) = &args.$flag {
                planner = planner.$flag(value.to_owned());
            }
        )*};
    }
    pass_on!(rpm tpm itpm otpm rpd tpd safety tokens input cached output max_tokens latency calls provider model);
    if let Some(path) = &args.ledger {
        observe(&mut planner, path, args).map_err(|error| format!("{}: {error}", path.display()))?;
    }
    let plan = planner.plan()?;
    Ok(if args.json { serde_json::to_string_pretty(&plan)? } else { text::describe(&plan) })
}

fn observe(planner: &mut Planner, path: &Path, args: &PlanArgs) -> io::Result<()> {
    let mut matched = false;
    for entry in Reader::new(BufReader::new(File::open(path)?)) {
        match entry {
            Ok(Entry::Call(call)) => {
                let filters =
                    [(&args.model, &call.model), (&args.route, &call.route_final), (&args.workload, &call.workload)];
                if filters.iter().all(|(wanted, found)| wanted.is_none() || wanted.as_deref() == found.as_deref()) {
                    planner.observe(&call);
                    matched = true;
                }
            }
            Ok(_) => {}
            Err(error) if error.is_io() => return Err(io::Error::other(error)),
            Err(error) => eprintln!("{}: skipped {error}", path.display()),
        }
    }
    if matched { Ok(()) } else { Err(io::Error::other("it has no calls, or none with this model, route and workload")) }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn plan<'a>(flags: impl IntoIterator<Item = &'a str>) -> Result<String, String> {
        let args = PlanArgs::try_parse_from(["plan"].into_iter().chain(flags)).map_err(|error| error.to_string())?;
        run(&args).map_err(|error| error.to_string())
    }

    #[test]
    fn json_has_the_ceilings_the_rate_and_the_concurrency() {
        let flags = "--rpm 1000 --tpm 2000000 --tokens 4000 --safety 0.8 --latency 3s --json";
        let plan: Value = serde_json::from_str(&plan(flags.split(' ')).unwrap()).unwrap();
        let figures = ["request_ceiling", "token_ceiling", "safe_requests_per_minute", "concurrency"];
        assert_eq!(figures.map(|name| plan[name].as_f64().unwrap()), [800.0, 400.0, 400.0, 20.0]);
        assert_eq!(plan["binding"], "tokens");
    }

    #[test]
    fn the_manual_shows_what_it_prints() {
        let manual = include_str!("../../../../docs/planning.md").replace("\r\n", "\n");
        let transcripts: Vec<_> = manual.split("$ llm-limits plan ").skip(1).collect();
        assert!(!transcripts.is_empty());
        for transcript in transcripts {
            let (flags, shown) = transcript.split_once("\n```").unwrap().0.split_once('\n').unwrap();
            assert_eq!(plan(flags.split(' ')).unwrap(), shown);
        }
    }

    #[test]
    fn a_bad_flag_is_named() {
        for (flags, name) in [
            ("--rpm -5", "`rpm` must be a number above zero"),
            ("--rpm 5 --latency -3s", "--latency"),
            ("--rpm 5 --latency 3", "with a unit"),
            ("--rpm 5 --calls -1", "--calls"),
            ("--rpm 5 --provider nobody", "--provider"),
            ("--tpm 5", "`tokens` is missing"),
        ] {
            let error = plan(flags.split(' ')).unwrap_err();
            assert!(error.contains(name), "{error}");
        }
    }

    #[test]
    fn a_ledger_is_filtered_by_model() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let call = r#"{"version":1,"kind":"call","final_status":"success","provider":"gemini","#;
        let lines = [r#""model":"a","actual_input_tokens":900}"#, r#""model":"b","actual_input_tokens":9}"#];
        std::fs::write(&file, lines.map(|rest| format!("{call}{rest}\r\n")).concat()).unwrap();
        let flags = ["--tpm", "100000", "--ledger", file.path().to_str().unwrap(), "--model"];
        assert!(plan(flags.into_iter().chain(["a"])).unwrap().contains("100 a minute, bound by tokens"));
        assert!(plan(flags.into_iter().chain(["c"])).unwrap_err().contains("none with this model"));
    }
}

//! The `llm-limits` command. It uses only the library's public API.

mod batch;
mod config;
mod gateway;
mod outbound;
mod plan;
mod process;
mod report;
mod signals;
mod simulate;

use std::process::ExitCode;

use clap::Parser;

/// Keeps calls to LLM APIs inside the providers' rate limits.
#[derive(Parser)]
#[command(name = "llm-limits", version, propagate_version = true)]
#[command(after_help = "`llm-limits COMMAND --help` shows a command's flags, with an example.")]
enum Command {
    Gateway(gateway::GatewayArgs),
    Batch(Box<batch::BatchArgs>),
    Report(report::ReportArgs),
    Plan(Box<plan::PlanArgs>),
    Simulate(Box<simulate::SimulateArgs>),
}

fn main() -> ExitCode {
    process::prepare();
    match Command::parse() {
        Command::Gateway(args) => gateway::start(args),
        Command::Batch(args) => batch::start(*args),
        Command::Report(args) => report::start(args),
        Command::Plan(args) => plan::start(*args),
        Command::Simulate(args) => simulate::start(*args),
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_command_explains_itself_and_its_examples_parse() {
        Command::command().debug_assert();
        for command in Command::command().get_subcommands() {
            assert!(command.get_about().is_some(), "{command}");
            assert_eq!(command.get_arguments().find(|flag| flag.get_help().is_none()), None);
            let help = command.get_after_help().unwrap().to_string();
            let examples: Vec<_> = help.lines().filter(|line| line.starts_with("  llm-limits ")).collect();
            assert!(!examples.is_empty(), "{command}");
            for example in examples {
                Command::try_parse_from(example.split_whitespace()).unwrap();
            }
        }
    }
}

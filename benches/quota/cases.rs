//! The providers under test, and the figures to reach on each.

use std::time::Duration;

use tower_llm_limits::Limits;
use tower_llm_limits::sim::{Simulator, Vendor};

pub(crate) const TPM: u64 = 600_000;
/// High enough that tokens bind first. Azure gives six requests for each thousand tokens.
pub(crate) const RPM: u64 = 3_600;

pub(crate) struct Case {
    pub(crate) name: &'static str,
    pub(crate) title: &'static str,
    pub(crate) vendor: Vendor,
    otpm: Option<u64>,
    shared: bool,
    bytes_per_token: f64,
    /// Enough that a call at the full quota queues for about ten seconds.
    pub(crate) callers: u64,
    /// The least quota use and the most 429s, in percent.
    pub(crate) target: Option<(f64, f64)>,
}

const fn case(name: &'static str, title: &'static str, vendor: Vendor, callers: u64, target: (f64, f64)) -> Case {
    Case { name, title, vendor, otpm: None, shared: false, bytes_per_token: 4.0, callers, target: Some(target) }
}

pub(crate) static CASES: [Case; 9] = [
    case("openai", "OpenAI", Vendor::OpenAi, 60, (98.0, 0.1)),
    Case { otpm: Some(TPM), ..case("anthropic-input", "Anthropic, input binds", Vendor::Anthropic, 115, (98.0, 0.1)) },
    Case {
        otpm: Some(TPM / 5),
        ..case("anthropic-output", "Anthropic, output binds", Vendor::Anthropic, 65, (98.0, 0.1))
    },
    case("azure", "Azure", Vendor::Azure, 45, (95.0, 0.1)),
    case("gemini", "Gemini", Vendor::Gemini, 115, (95.0, 0.2)),
    Case { shared: true, ..case("hidden-consumer", "OpenAI, shared account", Vendor::OpenAi, 40, (97.0, 0.5)) },
    case("silent", "States nothing", Vendor::Silent, 85, (85.0, 2.0)),
    Case { target: None, ..case("bedrock", "Bedrock", Vendor::Bedrock, 40, (0.0, 0.0)) },
    // Code and most languages other than English have fewer than four bytes to a token.
    Case {
        bytes_per_token: 3.0,
        target: None,
        ..case("dense-text", "Gemini, dense text", Vendor::Gemini, 85, (0.0, 0.0))
    },
];

impl Case {
    pub(crate) fn simulator(&self, seed: u64) -> Simulator {
        let mut builder = Simulator::builder(self.vendor)
            .seed(seed)
            .rpm(RPM)
            .tpm(TPM)
            .latency(Duration::from_millis(400), 0.0)
            .tokens_per_second(80.0)
            .output_tokens(400, 0.9)
            .bytes_per_token(self.bytes_per_token);
        if let Some(otpm) = self.otpm {
            builder = builder.otpm(otpm);
        }
        if self.shared {
            builder = builder.hidden_consumer(0.1, 0.6, Duration::from_secs(180));
        }
        builder.build()
    }

    /// The limits as the provider's console shows them.
    pub(crate) fn stated(&self) -> Limits {
        match self.otpm {
            Some(otpm) => Limits::new().rpm(RPM).itpm(TPM).otpm(otpm),
            None => Limits::new().rpm(RPM).tpm(TPM),
        }
    }

    pub(crate) fn request(&self, prompt: &str, cap: u64) -> (&'static str, String) {
        let chat = |model| {
            format!(r#"{{"model":"{model}","max_tokens":{cap},"messages":[{{"role":"user","content":"{prompt}"}}]}}"#)
        };
        let parts = || format!(r#"[{{"text":"{prompt}"}}]"#);
        match self.vendor {
            Vendor::OpenAi => ("https://api.openai.com/v1/chat/completions", chat("gpt-4.1")),
            Vendor::Azure => ("https://bench.openai.azure.com/openai/v1/chat/completions", chat("gpt-4.1")),
            Vendor::Anthropic => ("https://api.anthropic.com/v1/messages", chat("claude-sonnet-4-5")),
            Vendor::Gemini => (
                "https://generativelanguage.googleapis.com/v1beta/models/gemini-2.5-flash:generateContent",
                format!(
                    r#"{{"contents":[{{"role":"user","parts":{}}}],"generationConfig":{{"maxOutputTokens":{cap}}}}}"#,
                    parts()
                ),
            ),
            Vendor::Bedrock => (
                "https://bedrock-runtime.us-east-1.amazonaws.com/model/anthropic.claude-sonnet-4-5/converse",
                format!(
                    r#"{{"messages":[{{"role":"user","content":{}}}],"inferenceConfig":{{"maxTokens":{cap}}}}}"#,
                    parts()
                ),
            ),
            _ => ("https://llm.example.com/v1/chat/completions", chat("model")),
        }
    }
}

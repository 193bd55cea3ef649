//! The configuration file: a few keys of the gateway's own, and the library's `Config` beside them.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, Deserializer};
use tower_llm_limits::Config;

const OWN_KEYS: [&str; 5] = ["listen", "ledger", "environment", "caller_key_env", "allow_anyone"];

#[derive(Deserialize)]
struct OwnKeys {
    listen: String,
    ledger: Option<PathBuf>,
    environment: Option<String>,
    caller_key_env: Option<String>,
    #[serde(default)]
    allow_anyone: bool,
    routes: Vec<serde::de::IgnoredAny>,
}

pub(crate) struct Settings {
    pub(crate) listen: SocketAddr,
    pub(crate) ledger: Option<PathBuf>,
    pub(crate) environment: Option<String>,
    pub(crate) caller_key: Option<String>,
    pub(crate) layers: Config,
}

impl Settings {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let whole = DeTable::parse(text).map_err(|error| explain(text, "", &error))?;
        let mut for_library = whole.clone();
        for key in OWN_KEYS {
            for_library.get_mut().remove(key);
        }
        let layers: Config = read(text, for_library)?;
        let own: OwnKeys = read(text, whole)?;
        if own.routes.is_empty() {
            return Err("`routes` needs at least one route".into());
        }

        let listen = own.listen.trim().to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
        let listen = listen.ok_or("`listen` must be an address with a port, such as \"127.0.0.1:8080\"")?;
        let caller_key = own.caller_key_env.map(|variable| {
            let key = std::env::var(variable.trim()).map(|key| key.trim().to_owned());
            key.ok()
                .filter(|key| !key.is_empty())
                .ok_or("`caller_key_env` names a variable that is not set or is empty")
        });
        let caller_key = caller_key.transpose()?;
        if !listen.ip().is_loopback() && caller_key.is_none() && !own.allow_anyone {
            return Err("`listen` is beyond loopback, where anyone could spend your quota: \
                        set `caller_key_env`, or `allow_anyone = true`"
                .into());
        }
        Ok(Self { listen, ledger: own.ledger, environment: own.environment, caller_key, layers })
    }
}

fn read<'a, T: Deserialize<'a>>(text: &str, table: Spanned<DeTable<'a>>) -> Result<T, String> {
    serde_path_to_error::deserialize(Deserializer::from(table))
        .map_err(|error| explain(text, &error.path().to_string(), error.inner()))
}

/// Names the line, the key and the cause. toml's own message would quote the line, which may hold a password.
fn explain(text: &str, key: &str, error: &toml::de::Error) -> String {
    let before = error.span().and_then(|span| text.get(..span.start));
    let line = before.map(|before| format!("line {}: ", before.matches('\n').count() + 1));
    let key = (!matches!(key, "" | ".")).then(|| format!("`{key}`: "));
    format!("{}{}{}", line.unwrap_or_default(), key.unwrap_or_default(), error.message())
}

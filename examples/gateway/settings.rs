//! The configuration file: a few keys of the gateway's own, and the library's `Config` beside them.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, Deserializer};
use tower_llm_limits::Config;

use crate::mistake::Mistake;

const OWN_KEYS: [&str; 5] = ["listen", "ledger", "environment", "caller_key_env", "allow_anyone"];

#[derive(Deserialize)]
struct OwnKeys {
    #[serde(default)]
    listen: String,
    ledger: Option<PathBuf>,
    environment: Option<String>,
    caller_key_env: Option<String>,
    #[serde(default)]
    allow_anyone: bool,
    #[serde(default)]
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
    pub(crate) fn parse(text: &str) -> Result<Self, Mistake> {
        let whole = DeTable::parse(text).map_err(|error| Mistake::from_toml("", &error))?;
        let mut for_library = whole.clone();
        for key in OWN_KEYS {
            for_library.get_mut().remove(key);
        }
        let layers: Config = read(for_library).map_err(|mistake| mistake.also_expecting(&OWN_KEYS))?;
        let own: OwnKeys = read(whole)?;
        if own.routes.is_empty() {
            return Err(Mistake::new("routes", "needs at least one [[routes]] table"));
        }

        let listen = own.listen.trim().to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
        let listen = listen
            .ok_or_else(|| Mistake::new("listen", "must be an address with a port, such as \"127.0.0.1:8080\""))?;
        let caller_key = own.caller_key_env.map(|variable| {
            let key = std::env::var(variable.trim()).map(|key| key.trim().to_owned());
            key.ok()
                .filter(|key| !key.is_empty())
                .ok_or_else(|| Mistake::new("caller_key_env", "names a variable that is not set or is empty"))
        });
        let caller_key = caller_key.transpose()?;
        if !listen.ip().to_canonical().is_loopback() && caller_key.is_none() && !own.allow_anyone {
            let problem = "is beyond loopback, where anyone could spend your quota: \
                           set `caller_key_env`, or `allow_anyone = true`";
            return Err(Mistake::new("listen", problem));
        }
        Ok(Self { listen, ledger: own.ledger, environment: own.environment, caller_key, layers })
    }
}

fn read<'a, T: Deserialize<'a>>(table: Spanned<DeTable<'a>>) -> Result<T, Mistake> {
    serde_path_to_error::deserialize(Deserializer::from(table))
        .map_err(|error| Mistake::from_toml(&error.path().to_string(), error.inner()))
}

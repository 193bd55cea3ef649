//! Running the script on a server, a Cluster, or the master that Sentinel names.

use std::sync::LazyLock;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::{AsyncConnectionConfig, Client, RedisError, Script, ScriptInvocation};
use rustls::crypto::{CryptoProvider, aws_lc_rs};

use super::sentinel::Sentinels;
use crate::admit::fleet::{StoreReply, StoreReport};
use crate::types::ConfigError;

/// A change that older records do not fit needs a new version, and must carry their counts over.
const FORMAT: &str = "v1";

pub(super) const SOURCE: &str = concat!(include_str!("shapes.lua"), include_str!("exchange.lua"));
static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(SOURCE));

/// Why a round trip failed, in words that hold nothing from the URL.
pub(super) type RedisTrouble = String;

pub(super) fn trouble(error: RedisError) -> RedisTrouble {
    // A server that does not know a command repeats its arguments, and those of AUTH are secret.
    let text = error.to_string();
    text.split("with args").next().unwrap_or_default().into()
}

pub(super) fn read_reply(json: &[u8], report: &StoreReport) -> Result<StoreReply, RedisTrouble> {
    let reply = serde_json::from_slice::<StoreReply>(json).ok().and_then(|reply| reply.answering(report));
    reply.ok_or_else(|| "its reply makes no sense".into())
}

enum Servers {
    Direct(Client),
    /// After a failover the old master refuses writes, so the next connection asks again.
    BySentinel(Sentinels),
}

pub(super) struct Address {
    servers: Servers,
    uses_tls: bool,
    key_start: String,
}

impl Address {
    pub(super) fn new(url: &str, prefix: &str) -> Result<Self, ConfigError> {
        let problem = "must be a URL such as redis://host:6379, rediss://user:password@host:6379 or \
                       redis+sentinel://host:26379,host:26379/service, with any / ? # or @ in the password percent-encoded";
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        let scheme = scheme.to_ascii_lowercase();
        let servers = match scheme.strip_suffix("+sentinel") {
            Some(scheme) => Sentinels::parse(scheme, rest).map(Servers::BySentinel),
            None => Client::open(url).ok().map(Servers::Direct),
        };
        let servers = servers.ok_or_else(|| ConfigError::new("redis", problem))?;
        let uses_tls = scheme.starts_with("rediss") || scheme.starts_with("valkeys");
        Ok(Self { servers, uses_tls, key_start: format!("{{{prefix}}}:{FORMAT}:") })
    }

    pub(super) fn key(&self, name: &str) -> String {
        [&self.key_start, name].concat()
    }

    pub(super) async fn connect(&self) -> Result<Connection, RedisTrouble> {
        if self.uses_tls && CryptoProvider::get_default().is_none() {
            // Left to choose, rustls panics in a program that was built with two providers.
            _ = aws_lc_rs::default_provider().install_default();
        }
        let client = match &self.servers {
            Servers::Direct(client) => client.clone(),
            Servers::BySentinel(sentinels) => sentinels.master().await.map_err(trouble)?,
        };
        let untimed = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let mut server = client.get_multiplexed_async_connection_with_config(&untimed).await.map_err(trouble)?;
        // A user who may not run INFO is taken to have a single server.
        let about: String = redis::cmd("INFO").arg("cluster").query_async(&mut server).await.unwrap_or_default();
        if !about.contains("cluster_enabled:1") {
            return Ok(Connection::Server(server));
        }
        let cluster = ClusterClient::new([client.get_connection_info().clone()]).map_err(trouble)?;
        cluster.get_async_connection().await.map(Connection::Cluster).map_err(trouble)
    }
}

#[derive(Clone)]
pub(super) enum Connection {
    Server(MultiplexedConnection),
    Cluster(ClusterConnection),
}

impl Connection {
    /// A Cluster's connection can find its nodes again, even when the one in the URL has gone.
    pub(super) fn mends_itself(&self) -> bool {
        matches!(self, Self::Cluster(_))
    }

    pub(super) async fn run<T: redis::FromRedisValue>(&mut self, command: &redis::Cmd) -> Result<T, RedisError> {
        match self {
            Self::Server(server) => command.query_async(server).await,
            Self::Cluster(cluster) => command.query_async(cluster).await,
        }
    }

    pub(super) async fn exchange(
        &mut self,
        address: &Address,
        (process, lease): (&str, Duration),
        report: &StoreReport,
    ) -> Result<StoreReply, RedisTrouble> {
        let mut call = SCRIPT.prepare_invoke();
        for key in ["members"].into_iter().chain(report.keys()) {
            call.key(address.key(key));
        }
        let [news, asks] = report.encode().map_err(|error| error.to_string())?;
        call.arg(process).arg(lease.as_secs_f64()).arg(news).arg(asks);
        read_reply(&self.invoke::<Vec<u8>>(&call).await.map_err(trouble)?, report)
    }

    pub(super) async fn invoke<T: redis::FromRedisValue>(
        &mut self,
        call: &ScriptInvocation<'_>,
    ) -> Result<T, RedisError> {
        match self {
            Self::Server(server) => call.invoke_async(server).await,
            Self::Cluster(cluster) => call.invoke_async(cluster).await,
        }
    }
}

//! Settings that are wrong, and the password that must not be shown.

use tower_llm_limits::{Config, Limiter, RefusalReason, StoreState};

use crate::server::Server;
use crate::support::*;

fn build(file: &str) -> Result<Limiter, tower_llm_limits::ConfigError> {
    Ok(toml::from_str::<Config>(file).unwrap().into_builder()?.build()?.limiter().clone())
}

#[test]
fn a_mistake_is_named_without_the_password() {
    let url = "redis = 'redis://:hunter2@127.0.0.1:1'";
    for (file, key) in [
        ("redis = 'http://:hunter2@127.0.0.1'".into(), "redis"),
        ("redis = 'redis://:hunter2/x@127.0.0.1'".into(), "redis"),
        ("redis_prefix = 'app'".into(), "redis"),
        (format!("{url}\nredis_prefix = '{{app}}'"), "redis_prefix"),
        (format!("{url}\nredis_prefix = ' '"), "redis_prefix"),
        (format!("{url}\nredis_timeout = '0s'"), "redis_timeout"),
    ] {
        let error = build(&file).unwrap_err();
        assert_eq!(error.key(), key);
        assert!(!format!("{error} {error:?}").contains("hunter2"));
    }
    assert!(!format!("{:?}", Limiter::builder().redis("redis://:hunter2@127.0.0.1:1")).contains("hunter2"));
}

#[test]
fn building_needs_no_runtime_and_no_server() {
    let limiter = build("redis = ' REDISS://127.0.0.1:1/2 '\nredis_outage = 'Local_Share'").unwrap();
    assert_eq!(limiter.snapshot().store(), Some(StoreState::Connecting));
    assert_eq!(Limiter::default().snapshot().store(), None);
}

#[tokio::test]
async fn a_password_is_used_and_a_wrong_one_is_an_outage() {
    let Some(server) = Server::start() else { return };
    assert!(!server.run::<()>(&["ACL", "SETUSER", "app", "on", ">p@ss", "~{mine}:*", "+@all"]).is_empty());
    let url = server.url();
    let (scheme, host) = (url.split(':').next().unwrap(), url.rsplit(['@', '/']).next().unwrap());
    for (password, outcome) in [("p%40ss", Ok(())), ("wrong", Err(RefusalReason::StoreUnavailable))] {
        let rest = "redis_prefix = 'mine'\nredis_outage = 'closed'\nredis_timeout = '5s'";
        let limiter = build(&format!("redis = '{scheme}://app:{password}@{host}'\n{rest}")).unwrap();
        assert_eq!(now(&limiter, 1).await.map(drop).map_err(|refusal| refusal.reason()), outcome);
    }
}

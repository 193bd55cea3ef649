//! SIGHUP reads the configuration file again.

use std::collections::BTreeSet;
use std::error::Error;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::signal::unix::{SignalKind, signal};
use toml::{Table, Value};
use tower_llm_limits::LlmLayer;

use super::proxy::Proxy;
use super::settings::Settings;
use crate::config;

pub(super) fn on_hangup(path: PathBuf, layers: LlmLayer, proxy: Arc<Proxy>) -> std::io::Result<()> {
    let mut hangups = signal(SignalKind::hangup())?;
    tokio::spawn(async move {
        while hangups.recv().await.is_some() {
            // The message blocks too, while nobody reads it, and this thread is needed to accept connections.
            tokio::task::block_in_place(|| match config::with_text(&path, |text| apply(text, &layers, &proxy)) {
                // Whoever read the first line may have closed the pipe, and `println!` would panic.
                Ok(changes) => drop(writeln!(std::io::stdout(), "reloaded {}: {changes}", path.display())),
                Err(mistake) => tracing::error!("keeping the configuration as it was: {mistake}"),
            });
        }
    });
    Ok(())
}

/// Takes all of the file, or none of it. Says what changed, by name only, since a value may be a secret.
fn apply(text: &str, layers: &LlmLayer, proxy: &Proxy) -> Result<String, Box<dyn Error>> {
    let (old, new) = (proxy.settings(), Settings::parse(text)?);
    old.can_become(&new)?;
    // Limits that a removed caller leaves behind must not keep its key from being revoked.
    new.check_tenants_but(&old)?;
    layers.reconfigure_with(super::serving_layers(new.file.layers.clone(), &new)?)?;
    let mut changes = differences("", &old.written, &new.written);
    if changes.is_empty() {
        changes.push(if old.keys == new.keys { "the file is the same" } else { "changed a caller's key" }.into());
    }
    proxy.set_settings(new);
    Ok(changes.join(", "))
}

fn differences(prefix: &str, old: &Table, new: &Table) -> Vec<String> {
    let keys: BTreeSet<&String> = old.keys().chain(new.keys()).collect();
    let of_key = |key: &String| {
        let name = format!("{prefix}{}", key.escape_debug());
        match (old.get(key), new.get(key)) {
            (old, new) if old == new => Vec::new(),
            (None, _) => vec![format!("added {name}")],
            (_, None) => vec![format!("removed {name}")],
            (Some(old), Some(new)) => {
                let inner =
                    by_name(old).zip(by_name(new)).map(|(old, new)| differences(&format!("{name}."), &old, &new));
                inner.filter(|inner| !inner.is_empty()).unwrap_or_else(|| vec![format!("changed {name}")])
            }
        }
    };
    keys.into_iter().flat_map(of_key).collect()
}

/// A table's members, or those of a list such as `routes`.
fn by_name(value: &Value) -> Option<Table> {
    let named = |item: &Value| Some((item.get("name")?.as_str()?.to_owned(), item.clone()));
    value.as_table().cloned().or_else(|| value.as_array()?.iter().map(named).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changes_are_named_and_their_values_are_not() {
        let old = "max_wait = '1s'\nroutes = [{ name = 'a', limits.rpm = 1 }, { name = 'b' }]\ntags = ['x']";
        let new = "redis = 'secret'\nroutes = [{ name = 'c' }, { name = 'a', limits.rpm = 2 }]\ntags = ['y']";
        let found = differences("", &old.parse().unwrap(), &new.parse().unwrap()).join(", ");
        let routes = "changed routes.a.limits.rpm, removed routes.b, added routes.c";
        assert_eq!(found, format!("removed max_wait, added redis, {routes}, changed tags"));
    }
}

//! `Layer::layer` cannot fail, so a layer that is stacked by hand reports a wrong setting through its calls.

use std::collections::BTreeSet;
use std::future::ready;
use std::sync::{Arc, Mutex};

use crate::call::{BoxFuture, Next, Outcome, Outgoing, Stage, Stages};
use crate::types::{Refusal, RefusalReason, lock};

/// The stage alone, or behind one that refuses calls while its settings are wrong.
pub(super) fn checked(stage: Arc<dyn Stage>) -> Arc<Stages> {
    let Err(error) = stage.check() else { return Stages::of([stage]) };
    tracing::error!("calls will be refused, because {error}");
    Stages::of([Arc::new(Misconfigured(stage.clone())), stage])
}

#[derive(Debug)]
struct Misconfigured(Arc<dyn Stage>);

impl Stage for Misconfigured {
    fn run<'a>(&'a self, request: &'a Outgoing, next: Next<'a>) -> BoxFuture<'a, Outcome> {
        // A limiter's limits can be put right while it runs.
        let Some(error) = self.0.check().err().filter(|_| !request.context.observes()) else {
            return next.run(request);
        };
        let refusal =
            Refusal { cause: Some(interned(error.to_string())), ..Refusal::new(RefusalReason::Misconfigured) };
        Box::pin(ready(Outcome::refused(refusal, request.facts().dialect)))
    }
}

/// A `Refusal` is `Copy`, so its text must last. Each mistake in the program's settings is kept once.
fn interned(text: String) -> &'static str {
    static KNOWN: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let mut known = lock(&KNOWN);
    let text = known.get(&*text).copied().unwrap_or_else(|| text.leak());
    known.insert(text);
    text
}

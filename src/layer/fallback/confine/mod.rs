//! Keeps a [confined](crate::CallOptions::confined) call to inference, and to its tenant's own stored objects.

mod claiming;

use std::sync::Arc;

use http::header::{ACCEPT_ENCODING, CONTENT_LENGTH, ETAG};
use http::{HeaderValue, Response};

use super::FallbackLayer;
use crate::call::{Next, Outcome, Outgoing, Verdict};
use crate::dialect::Dialect;
use crate::dialect::objects::{Made, Page, Reach, makes_an_unread_file, referenced};
use crate::limiter::Owners;
use crate::types::{Refusal, RefusalReason, matches};

/// With these, a server would run another method than the one that was judged.
const METHOD_HEADERS: [&str; 3] = ["x-http-method-override", "x-http-method", "x-method-override"];
/// How far a list is followed in search of the tenant's next object.
const MOST_PAGES: usize = 100;

/// The layer's own part in this.
#[derive(Clone, Default)]
pub(super) struct Sharing {
    patterns: Vec<String>,
    owners_without_limiter: Arc<Owners>,
}

impl Sharing {
    pub(super) fn and(&self, later: &Self) -> Self {
        Self { patterns: [&self.patterns[..], &later.patterns].concat(), ..Self::default() }
    }
}

impl FallbackLayer {
    /// Lets every [confined](crate::CallOptions::confined) call use the stored objects with these ids.
    ///
    /// `*` stands for any text. The owners of new objects are noted all the same.
    #[must_use]
    pub fn share_objects(mut self, ids: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.sharing.patterns.extend(ids.into_iter().map(|id| id.as_ref().trim().to_owned()));
        self
    }
}

struct Confined<'a> {
    layer: &'a FallbackLayer,
    owners: Arc<Owners>,
    tenant: Arc<str>,
}

pub(super) async fn run(layer: &FallbackLayer, request: &Outgoing, next: Next<'_>) -> Outcome {
    let context = &request.context;
    let owners = context
        .policy
        .limiters
        .first()
        .map_or(&layer.sharing.owners_without_limiter, |handle| handle.limiter.owners())
        .clone();
    let confined = Confined { layer, owners, tenant: context.options.tenant.clone().unwrap_or_default() };
    confined.send(Box::new(request.clone()), next).await.unwrap_or_else(|refusal| {
        request.describe(&request.input());
        Outcome::refused(refusal, request.dialect())
    })
}

fn because(reason: RefusalReason, cause: &'static str) -> Refusal {
    Refusal { cause: Some(cause), ..Refusal::new(reason) }
}

fn owners_unknown() -> Refusal {
    because(RefusalReason::StoreUnavailable, "it keeps the owners of stored objects")
}

impl Confined<'_> {
    async fn send(&self, mut request: Box<Outgoing>, mut next: Next<'_>) -> Result<Outcome, Refusal> {
        METHOD_HEADERS.iter().for_each(|name| drop(request.head.headers.remove(*name)));
        let (head, facts) = (&request.head, request.read.facts.clone());
        let reach = Reach::of(&head.method, &head.uri, facts.endpoint);
        let allowing = match reach {
            Reach::Ambiguous => {
                return Err(because(RefusalReason::EndpointNotAllowed, "its path can be read in two ways"));
            }
            Reach::Beyond => Some(self.routes_that_allow(&request)?),
            _ => None,
        };
        let mut ids = match referenced(head, facts.endpoint, request.read.body.as_deref()) {
            // An endpoint that we do not know may take any format.
            Err(_) if allowing.is_some() => Vec::new(),
            ids => ids.map_err(|cause| because(RefusalReason::UnreadableBody, cause))?,
        };
        let makes_objects = match &reach {
            Reach::Object { id, describes } => {
                ids.push(id.clone());
                *describes
            }
            Reach::Inference => {
                facts.leaves_state || matches!(facts.dialect, Some(Dialect::Messages | Dialect::Responses))
            }
            _ => false,
        };
        if self.may_use(&ids).await?.contains(&false) {
            return Err(Refusal::new(RefusalReason::ObjectNotFound));
        }
        let starts_a_batch = facts.endpoint.job.is_some() && facts.endpoint.pool == Some("batches");
        if (starts_a_batch || facts.unreadable.is_some()) && self.any_is_unread(&ids).await? {
            let cause = "its file came in parts, with no content-length or above max_body, so its lines are unchecked";
            return Err(because(RefusalReason::UnreadableBody, cause));
        }
        if makes_objects && !self.owners.has_room() {
            return Err(owners_unknown());
        }

        if makes_objects || reach == Reach::List {
            request.head.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        }
        if reach == Reach::List && !self.is_shared("*") {
            return self.list(request, next).await;
        }
        let mut outcome = allowing.as_ref().unwrap_or(self.layer).send(&request, next.once()).await;
        if let (true, Verdict::Served | Verdict::Streaming, Ok(response)) =
            (makes_objects, outcome.verdict, &mut outcome.reply)
        {
            let made = Made::new(response.headers(), facts.stream, facts.leaves_state);
            let are_unread = makes_an_unread_file(&request.head, request.read.body.as_deref());
            let (owners, tenant) = (self.owners.clone(), self.tenant.clone());
            let claimant = claiming::Claimant { owners, tenant, named: ids, are_unread };
            *response.body_mut() = claimant.claim_from(std::mem::take(response.body_mut()), made).await;
        }
        Ok(outcome)
    }

    fn routes_that_allow(&self, request: &Outgoing) -> Result<FallbackLayer, Refusal> {
        let (method, path) = (&request.head.method, request.head.uri.path());
        let mut allowing = self.layer.clone();
        allowing.entries =
            self.layer.entries.iter().filter(|entry| entry.settings().allows(method, path)).cloned().collect();
        if allowing.entries.is_empty() { Err(Refusal::new(RefusalReason::EndpointNotAllowed)) } else { Ok(allowing) }
    }

    fn is_shared(&self, id: &str) -> bool {
        self.layer.sharing.patterns.iter().any(|pattern| matches(pattern, id))
    }

    /// A verdict for each id.
    async fn may_use(&self, ids: &[String]) -> Result<Vec<bool>, Refusal> {
        let private: Vec<_> = ids.iter().filter(|id| !self.is_shared(id)).cloned().collect();
        let mut owned = self.owners.are_owned_by(&private, &self.tenant).await.ok_or_else(owners_unknown)?.into_iter();
        Ok(ids.iter().map(|id| self.is_shared(id) || owned.next() == Some(true)).collect())
    }

    /// The provider would run such a file's lines with the route's key, whoever's objects they name.
    async fn any_is_unread(&self, ids: &[String]) -> Result<bool, Refusal> {
        let marks: Vec<_> = ids.iter().filter(|id| !self.is_shared(id)).map(|id| claiming::unread_mark(id)).collect();
        Ok(self.owners.are_owned_by(&marks, &self.tenant).await.ok_or_else(owners_unknown)?.contains(&true))
    }

    /// SDKs take an empty page for the end, so pages that hold only others' objects are passed over.
    async fn list(&self, mut request: Box<Outgoing>, mut next: Next<'_>) -> Result<Outcome, Refusal> {
        let (asked, mut pages) = (request.head.uri.clone(), 0);
        loop {
            let outcome = self.layer.send(&request, next.once()).await;
            let response = match (outcome.verdict, &outcome.reply) {
                (Verdict::Served | Verdict::Streaming, Ok(response)) => response,
                _ => return Ok(outcome),
            };
            let unreadable = because(RefusalReason::BrokenResponse, "its list cannot be read");
            let mut page = response.body().as_whole().and_then(Page::parse).ok_or(unreadable)?;
            page.retain(&self.may_use(&page.ids()).await?);
            pages += 1;
            let is_anthropics = request.head.headers.contains_key("anthropic-version");
            match page.next(&asked, is_anthropics).filter(|_| page.is_empty() && pages < MOST_PAGES) {
                Some(uri) => request.head.uri = uri,
                None => {
                    let reply = outcome.reply.map(|response| {
                        let (mut head, _) = response.into_parts();
                        [CONTENT_LENGTH, ETAG].iter().for_each(|name| drop(head.headers.remove(name)));
                        Response::from_parts(head, page.into_bytes(&asked).into())
                    });
                    return Ok(Outcome { reply, ..outcome });
                }
            }
        }
    }
}

//! What the route and the catalog say of a model. The route wins.

use std::sync::Arc;

use bytes::Bytes;
use http::request::Parts;

use crate::admit::cost::{Catalog, InnerTerms, Listing, Location, ModelTerms};
use crate::call::{Context, Outgoing};
use crate::dialect::RequestFacts;
use crate::provider::Provider;
use crate::route::{Routable, RouteSettings};
use crate::types::{ModelKey, Price, Tariff};

impl Routable for Outgoing {
    fn head(&self) -> &Parts {
        &self.head
    }

    fn facts(&self) -> &RequestFacts {
        &self.read.facts
    }

    fn body(&self) -> Option<&Bytes> {
        self.read.body.as_ref()
    }

    fn input_tokens(&self) -> u64 {
        let (tokens, facts) = (self.input().tokens(), self.facts());
        facts.longest_input.map_or(tokens, |longest| tokens.saturating_mul(longest) / facts.input_tokens.max(1))
    }

    fn price_on(&self, route: &RouteSettings) -> Option<Price> {
        let facts = self.facts();
        let model = route.models.sent(facts).map(|model| &**model);
        let tariff = ModelSources::of_route(self.context.policy.settings.catalog.as_ref(), route).tariff(model)?;
        Some(tariff.price(facts.tier.as_deref(), facts.input_tokens))
    }

    fn listed_window(&self, route: &RouteSettings) -> Option<u64> {
        let catalog = self.context.policy.settings.catalog.as_ref().filter(|_| route.context_window.is_none())?;
        catalog.listing(&route.provider, route.models.sent(self.facts())?, Default::default())?.max_input
    }
}

impl Outgoing {
    /// The longest answer of the model that `route` would send the request to.
    pub(crate) fn max_output_on(&self, route: &RouteSettings) -> Option<u64> {
        let model = route.models.sent(self.facts()).map(|model| &**model);
        ModelSources::of_route(self.context.policy.settings.catalog.as_ref(), route).terms(model).max_output
    }
}

/// Where the prices and sizes of one server's models are found.
#[derive(Clone, Copy)]
pub(crate) struct ModelSources<'a> {
    catalog: Option<&'a Catalog>,
    route: Option<&'a RouteSettings>,
    provider: &'a Provider,
    location: Location<'a>,
}

impl<'a> ModelSources<'a> {
    pub(crate) fn of_route(catalog: Option<&'a Catalog>, route: &'a RouteSettings) -> Self {
        Self::new(catalog, Some(route), &route.provider, None)
    }

    fn new(
        catalog: Option<&'a Catalog>,
        route: Option<&'a RouteSettings>,
        provider: &'a Provider,
        host: Option<&'a str>,
    ) -> Self {
        let host = route.and_then(|route| Some(route.base.as_ref()?.authority.host())).or(host).unwrap_or_default();
        Self {
            catalog,
            route,
            provider,
            location: Location { host, region: route.and_then(|route| route.region.as_deref()) },
        }
    }

    fn listing(self, model: Option<&str>) -> Option<&'a Listing> {
        self.catalog?.listing(self.provider, model?, self.location)
    }

    pub(crate) fn tariff(self, model: Option<&str>) -> Option<&'a Arc<Tariff>> {
        self.tariff_in(model, || self.listing(model))
    }

    fn tariff_in(self, model: Option<&str>, listing: impl FnOnce() -> Option<&'a Listing>) -> Option<&'a Arc<Tariff>> {
        self.route.and_then(|route| route.prices.tariff(model)).or_else(|| listing()?.tariff_at(self.location))
    }

    fn terms(self, model: Option<&str>) -> InnerTerms {
        let listing = self.listing(model);
        InnerTerms {
            model: ModelKey::of(model.unwrap_or_default().as_bytes()),
            tariff: self.tariff_in(model, || listing).cloned(),
            max_input: self.route.and_then(|route| route.context_window).or_else(|| listing?.max_input),
            max_output: self.route.and_then(|route| route.max_output).or_else(|| listing?.max_output),
        }
    }
}

impl Context {
    /// `facts` are those of the request as it is sent.
    pub(crate) fn model_terms(
        &self,
        route: Option<&RouteSettings>,
        provider: &Provider,
        host: Option<&str>,
        facts: &RequestFacts,
    ) -> ModelTerms {
        let sources = ModelSources::new(self.policy.settings.catalog.as_ref(), route, provider, host);
        let InnerTerms { tariff, max_input, max_output, .. } = sources.terms(facts.model.as_deref());
        let inner = facts.costs.inner.iter().map(|calls| {
            let terms = sources.terms(calls.model.as_deref().or(facts.model.as_deref()));
            InnerTerms { model: if calls.makes_images { ModelKey::IMAGE_TOOL } else { terms.model }, ..terms }
        });
        let inner: Vec<_> = inner.collect();
        // Google's bodies repeat the path's model, with its collection.
        let named =
            |model: &str| sources.tariff(Some(model)).or_else(|| sources.tariff(Some(model.strip_prefix("models/")?)));
        let others = facts.other_models.iter().map(|model| named(model));
        let names_unpriced = others.clone().any(|it| it.is_none()) || inner.iter().any(|it| it.tariff.is_none());
        // Which of several names the server heeds is unknown, so the dearest counts.
        let rate = |tariff: &Tariff| tariff.price(facts.tier.as_deref(), facts.input_tokens).output;
        let dearest = |own| others.flatten().cloned().chain([own]).max_by(|a, b| rate(a).total_cmp(&rate(b)));
        ModelTerms {
            history: self.policy.pricer.as_ref().filter(|_| tariff.is_some()).map(|pricer| pricer.history(facts)),
            tariff: tariff.and_then(dearest),
            priced_by_model: sources.catalog.is_some() || route.is_some_and(|route| route.prices.has_patterns()),
            names_unpriced,
            max_input,
            max_output,
            inner,
            fixed_cost: None,
        }
    }
}

//! Where a request goes, and with which headers.

use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use reqwest::Url;
use tower_llm_limits::{Body, Credential};

use super::requests::{LineFormat, Request};
use super::{BatchArgs, Fallible};

const UNVERSIONED: [&str; 5] = ["/chat/completions", "/completions", "/responses", "/embeddings", "/messages"];

pub(super) struct BatchEndpoint {
    address: BatchAddress,
    headers: HeaderMap,
    anthropic_headers: HeaderMap,
}

enum BatchAddress {
    Direct(Url),
    /// With no origin of its own, a request goes to the configured routes. The path is for bare bodies.
    Routes(String),
}

impl BatchEndpoint {
    pub(super) fn new(args: &BatchArgs, client: &reqwest::Client) -> Fallible<Self> {
        let url = args.url.as_deref().unwrap_or("/").trim();
        let (address, mut headers) = if args.config.is_some() {
            if !url.starts_with('/') || url.parse::<Uri>().is_err() {
                return Err("with --config, --url must be a path such as /v1/chat/completions".into());
            }
            (BatchAddress::Routes(url.into()), HeaderMap::new())
        } else {
            // This moves a user name and password from the URL into a header.
            let request = client.post(url).build().or(Err("--url must be a URL such as https://api.openai.com"))?;
            (BatchAddress::Direct(request.url().clone()), request.headers().clone())
        };
        headers.extend(args.header.iter().cloned().collect::<HeaderMap>());
        // Any of these may be a key, which must be masked if the provider repeats it.
        headers.values_mut().for_each(|value| value.set_sensitive(true));
        headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));

        let mut anthropic_headers = with_key(headers.clone(), args, HeaderName::from_static("x-api-key"))?;
        anthropic_headers.entry("anthropic-version").or_insert(HeaderValue::from_static("2023-06-01"));
        Ok(Self { address, headers: with_key(headers, args, AUTHORIZATION)?, anthropic_headers })
    }

    pub(super) fn request(&self, request: &Request) -> http::Result<http::Request<Body>> {
        let uri = match (&self.address, request.format.path()) {
            (BatchAddress::Direct(url), Some(path)) => join(url, path),
            (BatchAddress::Direct(url), None) => url.to_string(),
            // Azure's batch files leave the version out.
            (BatchAddress::Routes(_), Some(path)) if UNVERSIONED.contains(&path.split('?').next().unwrap_or(path)) => {
                format!("/v1{path}")
            }
            (BatchAddress::Routes(for_bare_bodies), path) => path.unwrap_or(for_bare_bodies).to_owned(),
        };
        let mut outgoing = http::Request::post(uri).body(Body::from(request.body.clone()))?;
        let is_anthropics = matches!(request.format, LineFormat::Anthropic { .. });
        *outgoing.headers_mut() = if is_anthropics { &self.anthropic_headers } else { &self.headers }.clone();
        Ok(outgoing)
    }
}

fn with_key(mut headers: HeaderMap, args: &BatchArgs, usual_header: HeaderName) -> Fallible<HeaderMap> {
    let Some(variable) = &args.direct.key_env else { return Ok(headers) };
    let key = Credential::read_key_variable(variable).map_err(|error| format!("--key-env {error}"))?;
    let name = args.direct.key_header.clone().unwrap_or(usual_header);
    let scheme = if name == AUTHORIZATION { "Bearer " } else { "" };
    let mut value = HeaderValue::try_from(format!("{scheme}{key}"))?;
    value.set_sensitive(true);
    headers.insert(name, value);
    Ok(headers)
}

/// Puts a line's path under `url`, which may be an origin, an SDK's base URL, or the whole URL of an endpoint.
fn join(url: &Url, path_and_query: &str) -> String {
    let (path, query) =
        path_and_query.split_once('?').map_or((path_and_query, None), |(path, query)| (path, Some(query)));
    let endpoint = path.strip_prefix("/v1").filter(|rest| rest.starts_with('/')).unwrap_or(path);
    let base = url.path().trim_end_matches('/');
    let mut joined = url.clone();
    joined.set_path(&match base.split_once("/v1/") {
        _ if base.is_empty() => path.to_owned(),
        _ if base.ends_with(endpoint) => base.to_owned(),
        Some((above, _)) if url_names_an_endpoint(base) => format!("{above}/v1{endpoint}"),
        // Anthropic's SDK adds the version to its base URL, where OpenAI's expects to find it there.
        None if endpoint == "/messages" && !base.ends_with("/v1") => format!("{base}{path}"),
        _ => format!("{base}{endpoint}"),
    });
    let queries: Vec<&str> = url.query().into_iter().chain(query).collect();
    joined.set_query(Some(queries.join("&")).filter(|query| !query.is_empty()).as_deref());
    joined.into()
}

fn url_names_an_endpoint(path: &str) -> bool {
    UNVERSIONED.iter().any(|ending| path.ends_with(ending))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lines_path_goes_under_any_form_of_the_url() {
        for (url, path, expected) in [
            ("", "/v1/embeddings", "/v1/embeddings"),
            ("/v1/", "/v1/embeddings", "/v1/embeddings"),
            ("/openai/v1", "/v1/embeddings", "/openai/v1/embeddings"),
            ("/v1/projects/p/openapi", "/v1/embeddings", "/v1/projects/p/openapi/embeddings"),
            ("/v1/chat/completions", "/v1/chat/completions", "/v1/chat/completions"),
            ("/v1/chat/completions", "/v1/embeddings", "/v1/embeddings"),
            ("/d/m?api-version=1", "/chat/completions?beta=true", "/d/m/chat/completions?api-version=1&beta=true"),
            ("/anthropic", "/v1/messages", "/anthropic/v1/messages"),
            ("/anthropic/v1/", "/v1/messages", "/anthropic/v1/messages"),
            ("", "//other/v1/embeddings", "//other/v1/embeddings"),
        ] {
            let url = format!("http://host{url}").parse().unwrap();
            assert_eq!(join(&url, path), format!("http://host{expected}"));
        }
    }
}

//! SDKs follow a redirect with their key. So one that stays on the provider's origin becomes a path, which leads back
//! through the gateway, and any other loses its `location`.

use http::header::LOCATION;
use http::{HeaderValue, Request, Response, Uri};
use reqwest::Url;

/// Where a request went, if it only reads. One with a body would be sent again.
pub(super) struct RedirectBase(Option<Uri>);

impl RedirectBase {
    pub(super) fn of<B>(request: &Request<B>) -> Self {
        Self(request.method().is_safe().then(|| request.uri().clone()))
    }

    pub(super) fn keep_redirect_at_home<B>(&self, response: &mut Response<B>) {
        if response.status().is_redirection() {
            let path = response.headers_mut().remove(LOCATION).and_then(|location| self.path_of(&location));
            response.headers_mut().extend(path.map(|path| (LOCATION, path)));
        }
    }

    fn path_of(&self, location: &HeaderValue) -> Option<HeaderValue> {
        let asked = Url::parse(&self.0.as_ref()?.to_string()).ok()?;
        let target = asked.join(location.to_str().ok()?).ok()?;
        // Two slashes would start a host's name.
        let stays = target.origin() == asked.origin() && !target.path().starts_with("//");
        let pairs = target.query().into_iter().flat_map(|query| query.split('&'));
        let query = pairs.filter(|pair| !pair.starts_with("key=")).collect::<Vec<_>>().join("&");
        format!("{}?{query}", target.path()).trim_end_matches('?').parse().ok().filter(|_| stays)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_place_on_the_same_origin_is_offered() {
        let asked = RedirectBase(Some(Uri::from_static("https://a.test/v1beta/files/f:download?key=secret")));
        for (location, expected) in [
            ("https://A.test:443/download/f?alt=media&key=secret", Some("/download/f?alt=media")),
            ("/download/f", Some("/download/f")),
            ("g", Some("/v1beta/files/g")),
            ("http://a.test/f", None),
            ("//b.test/f", None),
            ("https://a.test//b.test/f", None),
            ("https://a.test/\\b.test/f", None),
            ("https://a.test@b.test/f", None),
        ] {
            let path = asked.path_of(&HeaderValue::from_static(location));
            assert_eq!(path, expected.map(HeaderValue::from_static), "{location}");
        }
    }
}

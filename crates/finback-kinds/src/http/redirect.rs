//! Which redirects a request follows.

use reqwest::header::LOCATION;
use reqwest::redirect::Policy;
use reqwest::{Method, Response, StatusCode, Url};

const MAX_REDIRECTS: usize = 10;

#[derive(Clone)]
pub struct Redirects {
    pub first: Url,
    pub method: Method,
    /// Whether the request has headers or a body, any of which may be a credential that another server must not see.
    pub is_private: bool,
    pub is_enabled: bool,
}

#[derive(Debug, PartialEq)]
enum Refusal {
    BecomesGet,
    OtherServer,
}

impl Redirects {
    pub fn into_policy(self) -> Policy {
        Policy::custom(move |attempt| {
            if !self.is_enabled || self.refusal(attempt.status(), attempt.url()).is_some() {
                attempt.stop()
            } else if attempt.previous().len() > MAX_REDIRECTS {
                attempt.error("too many redirects")
            } else {
                attempt.follow()
            }
        })
    }

    /// Says why a reply was not followed, if it is a redirect that was refused.
    pub fn explain(&self, response: &Response) -> Option<String> {
        let status = response.status();
        let location = response.headers().get(LOCATION).filter(|_| status.is_redirection())?;
        let target = response.url().join(location.to_str().ok()?).ok()?;
        Some(match self.refusal(status, &target)? {
            Refusal::BecomesGet => format!(
                "following it would turn the {} into a GET, so write the final URL, or `status: {}` if this reply means \
                 success",
                self.method,
                status.as_str()
            ),
            Refusal::OtherServer => {
                "a request with headers or a body follows no redirect to another server".into()
            }
        })
    }

    fn refusal(&self, status: StatusCode, target: &Url) -> Option<Refusal> {
        let becomes_get = match status {
            StatusCode::MOVED_PERMANENTLY | StatusCode::FOUND => self.method == Method::POST,
            StatusCode::SEE_OTHER => self.method != Method::GET && self.method != Method::HEAD,
            _ => false,
        };
        if becomes_get {
            Some(Refusal::BecomesGet)
        } else if self.is_private && target.origin() != self.first.origin() {
            Some(Refusal::OtherServer)
        } else {
            None
        }
    }
}

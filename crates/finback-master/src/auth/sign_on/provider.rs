//! Talks OpenID Connect to the provider: the code flow with PKCE, and refreshing.

use crate::auth::rights::ProviderRecord;
use openidconnect::core::{
    CoreAuthenticationFlow, CoreClient, CoreClientAuthMethod, CoreErrorResponseType, CoreGenderClaim,
    CoreJweContentEncryptionAlgorithm, CoreJwsSigningAlgorithm, CoreProviderMetadata, CoreTokenResponse,
};
use openidconnect::{
    AdditionalClaims, AuthType, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointMaybeSet,
    EndpointNotSet, EndpointSet, HttpRequest, HttpResponse, IdToken, IssuerUrl, Nonce, OAuth2TokenResponse,
    PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, RefreshToken, RequestTokenError, Scope,
    StandardErrorResponse, SubjectIdentifier, TokenResponse, UserInfoClaims,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::collections::BTreeSet;
use std::error::Error;
use std::io;
use std::time::Duration;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REPLY_BYTES: usize = 1 << 20;
const OFFLINE_ACCESS: &str = "offline_access";

type Client = CoreClient<
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
    EndpointMaybeSet,
>;
type Token =
    IdToken<OtherClaims, CoreGenderClaim, CoreJweContentEncryptionAlgorithm, CoreJwsSigningAlgorithm>;

#[derive(Clone, Debug, Serialize, Deserialize)]
struct OtherClaims(Map<String, Value>);

impl AdditionalClaims for OtherClaims {}

pub struct Provider {
    client: Client,
    http: reqwest::Client,
    scopes: Vec<String>,
    groups_claim: String,
}

/// The values that tie one sign-on to the browser that has begun it.
pub struct Attempt {
    pub state: String,
    pub nonce: String,
    pub verifier: String,
    pub redirect_uri: String,
}

/// What the provider says of a person.
pub struct Person {
    pub subject: String,
    /// What they would like to be called. It proves nothing.
    pub name: Option<String>,
    pub groups: BTreeSet<String>,
    pub refresh_token: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// The provider has said no, or has given a token that does not hold.
    #[error("{0}")]
    Refused(String),
    /// It has given no usable answer.
    #[error("{0}")]
    Unanswered(String),
}

impl Provider {
    /// Fetches the provider's settings and its keys.
    pub async fn discover(record: &ProviderRecord, secret: Option<String>) -> Result<Self, Fault> {
        // A provider has no reason to redirect, and following one would send the client's secret along.
        let http = finback_tls::web::http_client()
            .and_then(|builder| {
                Ok(builder.redirect(reqwest::redirect::Policy::none()).timeout(REQUEST_TIMEOUT).build()?)
            })
            .map_err(|error| Fault::Unanswered(format!("{error:#}")))?;
        let issuer = IssuerUrl::new(record.issuer.clone()).map_err(unanswered)?;
        let metadata =
            CoreProviderMetadata::discover_async(issuer, &sender(&http)).await.map_err(unanswered)?;

        let offered = metadata.scopes_supported().into_iter().flatten().map(|scope| scope.to_string());
        let optional = offered.filter(|scope| scope == "groups" || scope == OFFLINE_ACCESS);
        let usual = ["profile", "email"].map(str::to_owned).into_iter().chain(optional).collect();
        let methods = metadata.token_endpoint_auth_methods_supported();
        let takes_basic = methods.is_none_or(|all| all.contains(&CoreClientAuthMethod::ClientSecretBasic));
        let client = Client::from_provider_metadata(
            metadata,
            ClientId::new(record.client_id.clone()),
            secret.map(ClientSecret::new),
        );
        Ok(Self {
            client: client.set_auth_type(if takes_basic {
                AuthType::BasicAuth
            } else {
                AuthType::RequestBody
            }),
            http,
            scopes: record.scopes.clone().unwrap_or(usual),
            groups_claim: record.groups_claim.clone(),
        })
    }

    /// Where to send the browser.
    pub fn authorization_url(&self, attempt: Attempt) -> Result<String, Fault> {
        let Attempt { state, nonce, verifier, redirect_uri } = attempt;
        let flow = CoreAuthenticationFlow::AuthorizationCode;
        let mut request = self
            .client
            .authorize_url(flow, || CsrfToken::new(state), || Nonce::new(nonce))
            .set_redirect_uri(std::borrow::Cow::Owned(RedirectUrl::new(redirect_uri).map_err(unanswered)?))
            .set_pkce_challenge(PkceCodeChallenge::from_code_verifier_sha256(&PkceCodeVerifier::new(
                verifier,
            )))
            .add_scopes(self.scopes.iter().filter(|&scope| scope != "openid").cloned().map(Scope::new));
        // OpenID Connect lets a provider ignore a request for a refresh token that comes without this.
        if self.scopes.iter().any(|scope| scope == OFFLINE_ACCESS) {
            request = request.add_extra_param("prompt", "consent");
        }
        Ok(request.url().0.into())
    }

    /// Trades the code with which the browser has come back.
    pub async fn redeem(&self, code: String, attempt: Attempt) -> Result<Person, Fault> {
        let request = self.client.exchange_code(AuthorizationCode::new(code)).map_err(unanswered)?;
        let reply = request
            .set_redirect_uri(std::borrow::Cow::Owned(
                RedirectUrl::new(attempt.redirect_uri).map_err(unanswered)?,
            ))
            .set_pkce_verifier(PkceCodeVerifier::new(attempt.verifier))
            .request_async(&sender(&self.http))
            .await
            .map_err(token_fault)?;
        self.person(&reply, Expected::Nonce(attempt.nonce)).await
    }

    /// Asks what holds of the person now.
    pub async fn refresh(&self, token: String, subject: String) -> Result<Person, Fault> {
        let token = RefreshToken::new(token);
        let request = self.client.exchange_refresh_token(&token).map_err(unanswered)?;
        let reply = request.request_async(&sender(&self.http)).await.map_err(token_fault)?;
        // The provider has vouched for them. A token that does not hold, as after a change of keys, must sign nobody out.
        self.person(&reply, Expected::Subject(subject)).await.map_err(unanswered)
    }

    /// What the ID token lacks is asked of the provider's UserInfo endpoint.
    async fn person(&self, reply: &CoreTokenResponse, expected: Expected) -> Result<Person, Fault> {
        let (subject, mut name, mut groups) = match (reply.id_token(), expected) {
            (Some(token), expected) => self.verify(&token.to_string(), &expected)?,
            (None, Expected::Subject(subject)) => (subject, None, None),
            (None, Expected::Nonce(_)) => return Err(Fault::Refused("it gave no ID token".into())),
        };
        let known = Some(SubjectIdentifier::new(subject.clone()));
        if groups.is_none()
            && let Ok(request) = self.client.user_info(reply.access_token().clone(), known)
        {
            let claims: UserInfoClaims<OtherClaims, CoreGenderClaim> =
                request.request_async(&sender(&self.http)).await.map_err(unanswered)?;
            let own_name = claims.preferred_username().map(|it| it.to_string());
            name = name.or(own_name).or(claims.email().map(|it| it.to_string()));
            groups = self.groups(claims.additional_claims());
        }
        let refresh_token = reply.refresh_token().map(|token| token.secret().clone());
        Ok(Person { subject, name, groups: groups.unwrap_or_default(), refresh_token })
    }

    /// Checks the token's signature, issuer, audience and expiry, and that it is the answer to this very request.
    fn verify(&self, token: &str, expected: &Expected) -> Result<Claims, Fault> {
        let invalid =
            |error: &dyn Error| Fault::Refused(format!("its ID token does not hold: {}", describe(error)));
        let token: Token = token.parse().map_err(|error| invalid(&error))?;
        let check_nonce = |given: Option<&Nonce>| match expected {
            Expected::Nonce(nonce) if given.map(Nonce::secret) != Some(nonce) => {
                Err("it is of another sign-on".to_owned())
            }
            _ => Ok(()),
        };
        let claims =
            token.claims(&self.client.id_token_verifier(), check_nonce).map_err(|error| invalid(&error))?;
        let subject = claims.subject().to_string();
        if matches!(expected, Expected::Subject(known) if *known != subject) {
            return Err(Fault::Refused("its ID token is of another person".into()));
        }
        let name =
            claims.preferred_username().map(|it| it.to_string()).or(claims.email().map(|it| it.to_string()));
        Ok((subject, name, self.groups(claims.additional_claims())))
    }

    fn groups(&self, OtherClaims(claims): &OtherClaims) -> Option<BTreeSet<String>> {
        match claims.get(&self.groups_claim)? {
            Value::Array(groups) => {
                Some(groups.iter().filter_map(Value::as_str).map(str::to_owned).collect())
            }
            group => Some(group.as_str().map(str::to_owned).into_iter().collect()),
        }
    }
}

/// The subject, the name and the groups.
type Claims = (String, Option<String>, Option<BTreeSet<String>>);

/// What shows that an ID token belongs to a request.
enum Expected {
    Nonce(String),
    Subject(String),
}

fn sender(
    http: &reqwest::Client,
) -> impl Fn(HttpRequest) -> futures_util::future::BoxFuture<'static, io::Result<HttpResponse>> + use<> {
    let http = http.clone();
    move |request| Box::pin(send(http.clone(), request))
}

async fn send(http: reqwest::Client, request: HttpRequest) -> io::Result<HttpResponse> {
    let mut reply =
        http.execute(request.try_into().map_err(io::Error::other)?).await.map_err(io::Error::other)?;
    let mut response = HttpResponse::new(Vec::new());
    *response.status_mut() = reply.status();
    *response.headers_mut() = reply.headers().clone();
    while let Some(chunk) = reply.chunk().await.map_err(io::Error::other)? {
        response.body_mut().extend(chunk);
        if response.body().len() > MAX_REPLY_BYTES {
            return Err(io::Error::other("its reply is too large"));
        }
    }
    Ok(response)
}

/// Only `invalid_grant` is about the person. Any other error, such as a wrong client secret, must sign nobody out.
fn token_fault(error: RequestTokenError<io::Error, StandardErrorResponse<CoreErrorResponseType>>) -> Fault {
    match error {
        RequestTokenError::ServerResponse(reply) if *reply.error() == CoreErrorResponseType::InvalidGrant => {
            Fault::Refused(reply.to_string())
        }
        error => unanswered(error),
    }
}

fn unanswered(error: impl Error) -> Fault {
    Fault::Unanswered(describe(&error))
}

fn describe(error: &dyn Error) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

//! The HTTP clients for one master's address: whom they trust, whether they use a proxy, and when they reuse a
//! connection.

use crate::arguments::{host_and_port, is_loopback};
use axum::http::{HeaderValue, Method, Uri, header};
use finback_rpc::tls::{self, Pin};
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::{Client, ClientBuilder, NoProxy, Proxy, Request, Response, Url, redirect, retry};
use std::collections::HashMap;
use std::error::Error;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

pub const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
/// A connection is kept only for reads in quick succession. One that has been idle for longer may lead to a machine
/// that has vanished, and a read on it would wait out its whole deadline.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);

/// Which connection a request may travel on.
#[derive(Clone, Copy, PartialEq)]
pub enum Connection {
    /// The request gets a connection of its own. Changes need this: when a reused connection breaks, nothing shows
    /// whether the master had closed it before the request or after. Streams need it because they are opened again
    /// in order to replace a connection that has fallen silent.
    New,
    /// The request is a short read, which may use the connection of an earlier read.
    Pooled,
}

/// Why a request got no reply.
pub enum SendError {
    /// No connection was made, so the request did not arrive.
    Connect { cause: String, is_untrusted: bool },
    /// The connection broke, perhaps after the request had arrived.
    Broken(String),
}

/// One master's address, together with the certificate to expect there.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Endpoint {
    pub url: Uri,
    pub pin: Option<Pin>,
}

struct Clients {
    pooled: Client,
    unpooled: Client,
    /// Whether `pooled` has had a reply since its last failure, and so may hold a connection.
    may_have_idle_connection: AtomicBool,
}

impl Endpoint {
    /// Sends a request whose URL came from [`local_url`] to this master.
    pub async fn send(&self, mut request: Request, connection: Connection) -> Result<Response, SendError> {
        let unusable =
            |error: anyhow::Error| SendError::Connect { cause: error.to_string(), is_untrusted: false };
        let clients = self.clients().map_err(unusable)?;
        self.address(&mut request).map_err(unusable)?;
        if connection == Connection::New || request.method() != Method::GET {
            return clients.unpooled.execute(request).await.map_err(|error| self.classify(&error));
        }
        let copy = request.try_clone();
        let mut outcome = clients.pooled.execute(request).await;
        let may_have_reused = clients.may_have_idle_connection.swap(outcome.is_ok(), Relaxed);
        // A master that has restarted since the last read has closed the pooled connection. That says nothing about
        // the master that is there now, so the read goes to it on a new connection.
        if may_have_reused
            && outcome.as_ref().is_err_and(|error| !error.is_connect())
            && let Some(copy) = copy
        {
            outcome = clients.unpooled.execute(copy).await;
        }
        outcome.map_err(|error| self.classify(&error))
    }

    /// Puts this master's scheme, host and port into the request.
    fn address(&self, request: &mut Request) -> anyhow::Result<()> {
        let mut url = match self.pin {
            // The master shows its pinned certificate to clients that ask for this name, and reqwest asks for the
            // name in the URL. `FixedHost` resolves it to the real address.
            Some(_) => Url::parse(&format!("https://{}:{}", tls::PINNED_NAME, host_and_port(&self.url).1))?,
            None => Url::parse(&self.url.to_string())?,
        };
        url.set_path(&format!("{}{}", self.url.path().trim_end_matches('/'), request.url().path()));
        url.set_query(request.url().query());
        *request.url_mut() = url;
        let authority = self.url.authority().map_or("", |authority| authority.as_str());
        request.headers_mut().insert(header::HOST, HeaderValue::from_str(authority)?);
        Ok(())
    }

    /// Builds the clients at their first use, and keeps them for as long as the command runs.
    fn clients(&self) -> anyhow::Result<Arc<Clients>> {
        static CACHE: LazyLock<Mutex<HashMap<Endpoint, Arc<Clients>>>> = LazyLock::new(Mutex::default);
        let mut cache = CACHE.lock().expect("a panic aborts the process");
        if let Some(clients) = cache.get(self) {
            return Ok(clients.clone());
        }
        let needs_authorities = self.pin.is_none() && self.url.scheme_str() == Some("https");
        let tls_config = if needs_authorities {
            finback_tls::web::verifying()?
        } else {
            tls::pinned_config(self.pin.unwrap_or(Pin::NONE))?
        };
        let (host, port) = host_and_port(&self.url);
        let proxy = if needs_authorities && !is_loopback(host) { proxy_from_environment()? } else { None };
        let builder = || {
            let mut builder = base_builder(tls_config.clone());
            if let Some(proxy) = &proxy {
                builder = builder.proxy(proxy.clone());
            }
            if self.pin.is_some() {
                builder = builder.dns_resolver(FixedHost { host: host.to_owned(), port });
            }
            builder
        };
        let clients = Arc::new(Clients {
            pooled: builder().pool_idle_timeout(IDLE_TIMEOUT).build()?,
            unpooled: builder().pool_max_idle_per_host(0).build()?,
            may_have_idle_connection: AtomicBool::new(false),
        });
        cache.insert(self.clone(), clients.clone());
        Ok(clients)
    }

    fn classify(&self, error: &reqwest::Error) -> SendError {
        if !error.is_connect() {
            return SendError::Broken(describe(error));
        }
        let is_untrusted = causes(error)
            .any(|cause| matches!(cause.downcast_ref(), Some(rustls::Error::InvalidCertificate(_))));
        let cause = if is_untrusted && self.pin.is_some() {
            "its certificate is not the pinned one".to_owned()
        } else if error.is_timeout() {
            "no answer".to_owned()
        } else {
            causes(error).last().unwrap_or(error).to_string()
        };
        match error.proxy_url() {
            Some(proxy) => SendError::Connect {
                cause: format!("its proxy {proxy} failed: {cause}"),
                is_untrusted: false,
            },
            None => SendError::Connect { cause, is_untrusted },
        }
    }
}

/// The URL of a path for a request that has no master's address yet, or that needs none.
pub fn local_url(path: &str) -> Url {
    Url::parse(&format!("http://localhost{path}")).expect("any path can follow a valid host")
}

/// A client for plain HTTP on a Unix socket.
pub fn unix_client(socket: &std::path::Path) -> anyhow::Result<Client> {
    let builder = base_builder(tls::pinned_config(Pin::NONE)?);
    Ok(builder.unix_socket(socket).pool_max_idle_per_host(0).build()?)
}

/// Switches off all that reqwest would do unasked. Even a client for plain HTTP needs a `tls_config`, since reqwest
/// would otherwise load the system's certificates, which slows the start of every command.
fn base_builder(tls_config: rustls::ClientConfig) -> ClientBuilder {
    Client::builder()
        .tls_backend_preconfigured(tls_config)
        .http1_only()
        .no_proxy()
        .no_decompression()
        .redirect(redirect::Policy::none())
        .retry(retry::never())
        .connect_timeout(CONNECT_DEADLINE)
        // Requests and streams have deadlines of their own, which these would cut short.
        .tcp_keepalive(None)
        .tcp_keepalive_interval(None)
        .tcp_keepalive_retries(None)
        .tcp_user_timeout(None)
}

fn proxy_from_environment() -> anyhow::Result<Option<Proxy>> {
    let setting = std::env::var("HTTPS_PROXY").or_else(|_| std::env::var("https_proxy")).unwrap_or_default();
    if setting.is_empty() {
        return Ok(None);
    }
    // The message leaves the value out, since that may hold a password.
    let proxy = Proxy::https(setting).map_err(|_| anyhow::anyhow!("HTTPS_PROXY is not a URL"))?;
    Ok(Some(proxy.no_proxy(NoProxy::from_env())))
}

/// Resolves every name to the addresses of one host.
struct FixedHost {
    host: String,
    port: u16,
}

impl Resolve for FixedHost {
    fn resolve(&self, _: Name) -> Resolving {
        let address = (self.host.clone(), self.port);
        Box::pin(async move { Ok(Box::new(tokio::net::lookup_host(address).await?) as Addrs) })
    }
}

/// Says how a connection broke, without the outer errors that only name the library's layers and repeat the URL.
pub fn describe(error: &reqwest::Error) -> String {
    let is_wrapper = |cause: &&(dyn Error + 'static)| {
        cause.is::<reqwest::Error>() || cause.to_string().starts_with("client error (")
    };
    causes(error).find(|cause| !is_wrapper(cause)).unwrap_or(error).to_string()
}

/// The error and its causes, from the outermost in.
fn causes(error: &reqwest::Error) -> impl Iterator<Item = &(dyn Error + 'static)> {
    std::iter::successors(Some(error as &(dyn Error + 'static)), |&error| {
        match error.downcast_ref::<io::Error>() {
            // The `source` of an I/O error skips the error that it wraps.
            Some(error) => error.get_ref().map(|inner| inner as _),
            None => error.source(),
        }
    })
}

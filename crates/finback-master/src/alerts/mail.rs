use super::message::{Fault, Message, Secrets, reveal};
use finback_workflow::alerts::{Encryption, MailServer};
use finback_workflow::expression::Escape;
use lettre::message::header::ContentType;
use lettre::transport::smtp::authentication::Credentials;
use lettre::{AsyncSmtpTransport, AsyncTransport, Tokio1Executor};

type Transport = AsyncSmtpTransport<Tokio1Executor>;

pub async fn send(
    message: &Message<'_>,
    addresses: &[String],
    server: &MailServer,
    secrets: &Secrets,
) -> Result<(), Fault> {
    let mail =
        compose(message, addresses, &server.from).map_err(|error| Fault::Refused(error.to_string()))?;
    let fault = |error: lettre::transport::smtp::Error| {
        if error.is_permanent() {
            Fault::Refused(error.to_string())
        } else {
            Fault::Passing(error.to_string())
        }
    };
    let mut transport = match server.encryption {
        Encryption::Starttls => Transport::starttls_relay(&server.host).map_err(fault)?,
        Encryption::Tls => Transport::relay(&server.host).map_err(fault)?,
        Encryption::None => Transport::builder_dangerous(&server.host),
    };
    if let Some((user, password)) = &server.login {
        transport = transport.credentials(Credentials::new(
            user.clone(),
            reveal(password, secrets, Escape::None).map_err(Fault::Passing)?,
        ));
    }
    transport.port(server.port).build().send(mail).await.map(drop).map_err(fault)
}

fn compose(message: &Message, addresses: &[String], from: &str) -> anyhow::Result<lettre::Message> {
    let host = from.rsplit('@').next().unwrap_or_default();
    let mut mail = lettre::Message::builder()
        .from(from.parse()?)
        .subject(message.headline())
        .message_id(Some(format!("<{}@{host}>", message.alert.id)))
        .header(ContentType::TEXT_PLAIN);
    for address in addresses {
        mail = mail.to(address.parse()?);
    }
    Ok(mail.body(message.text() + "\n")?)
}
